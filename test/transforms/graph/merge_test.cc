#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Merge, AddsTheLowRankTermToTheMatrix) {
  EXPECT_EQ(Diff(Lora(), After(Lora(), "merge(sum)")), R"(
 output Y[m, n]
-scratch T[r, n]
-scratch WX[m, n]
-scratch AT[m, n]
-step main {
-  matmul WX = W, X order main
-}
-step down {
-  matmul T = B', X order down
-}
+scratch WX[m, k]
+scratch AT[m, k]
 step up {
-  matmul AT = A, T order up
+  matmul AT = A, B' order up
 }
 step sum {
-  map Y = WX + AT
+  map WX = W + AT
 }
+step main {
+  matmul Y = WX, X order main
+}
)");
}

TEST(Merge, IsCloseButNotIdentical) {
  const auto expected = Must(test::RunOnRandomInputs(Lora(), Ragged())).at("Y");
  const auto merged = Must(test::RunOnRandomInputs(After(Lora(), "merge(sum)"), Ragged())).at("Y");
  EXPECT_THAT(merged, testing::Pointwise(testing::FloatNear(1e-4), expected));
  EXPECT_NE(merged, expected);
}

TEST(Merge, LeavesStepsThatOtherPassesSchedule) {
  const ir::Program merged = After(Lora(), "merge(sum)");
  const ir::Program scheduled = After(merged, R"(
      fuse(up) tile_blocks(up, m=32, n=32) tile_warps(up, m=16, n=32) tile_threads(up, m=4, n=4)
      tile_reduction(up, k=8) stage_shared(up) stage_registers(up))");
  EXPECT_TRUE(SameBits(merged, Lowered(scheduled)));
}

TEST(Merge, RefusesAnyOtherShape) {
  constexpr char kMismatch[] = "is not P X + A (Q X) in open steps";
  EXPECT_THAT(Try(Lora(), "merge(main)"), FailsWith(kMismatch));
  EXPECT_THAT(Try(Biased(), "merge(sum)"), FailsWith(kMismatch));
  EXPECT_THAT(Try(Lora(), "library(down) merge(sum)"), FailsWith(kMismatch));
  EXPECT_THAT(Try(Lora(), "merge(sum) merge(sum)"), FailsWith(kMismatch));
}

TEST(Merge, IsOfferedOnlyAtTheSumAndWithATolerance) {
  EXPECT_THAT(Offered(Lora(), "merge", {"sum"}, Large(), 86, kAllclose), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(Lora(), "merge", {"main"}, Large(), 86, kAllclose), IsEmpty());
  EXPECT_THAT(Offered(Lora(), "merge", {"sum"}), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
