#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Fuse, KeepsAProductInRegistersForItsSum) {
  const ir::Program after = After(Lora(), "fuse(main)");
  EXPECT_EQ(Diff(Lora(), after), R"(
 scratch T[r, n]
-scratch WX[m, n]
 scratch AT[m, n]
-step main {
-  matmul WX = W, X order main
-}
 step down {
 }
-step sum {
-  add Y <- WX, AT
+step main {
+  register main_acc[m, n]
+  matmul main_acc = W, X order main
+  add Y <- main_acc, AT
 }
)");
  EXPECT_TRUE(SameBits(Lora(), after, WithChains(Ragged(), "main", {0, 20})));
}

TEST(Fuse, PutsASecondProductAfterTheFirst) {
  const ir::Program before = After(Lora(), "fuse(main)");
  const ir::Program after = After(before, "fuse(up)");
  EXPECT_EQ(Diff(before, after), R"(
 scratch T[r, n]
-scratch AT[m, n]
 step down {
 }
-step up {
-  matmul AT = A, T order up
-}
 step main {
   register main_acc[m, n]
+  register up_acc[m, n]
   matmul main_acc = W, X order main
-  add Y <- main_acc, AT
+  matmul up_acc = A, T order up
+  add Y <- main_acc, up_acc
 }
)");
  EXPECT_TRUE(SameBits(Lora(), after));
  EXPECT_TRUE(SameBits(Lora(), After(Lora(), "fuse(up) fuse(main)")));
}

TEST(Fuse, RefusesAResultThatNoOpenMapReads) {
  EXPECT_THAT(Try(Lora(), "fuse(down)"), FailsWith("`T` is not read by just one map"));
  EXPECT_THAT(Try(Lora(), "library(sum) fuse(up)"), FailsWith("`AT` is not read by just one map"));
  EXPECT_THAT(Try(Lora(), "fuse(sum)"), FailsWith("`Y` is an output"));
}

TEST(Fuse, IsOfferedWhereAMapReadsTheResult) {
  EXPECT_THAT(Offered(Biased(), "fuse", {"main"}), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(ChainOfThree(), "fuse", {"first"}), IsEmpty());
}

TEST(Fuse, IsNotOfferedForTensorCoresAfterFma) {
  const ir::Program before = After(Lora(), "fuse(main)");
  EXPECT_THAT(Offered(before, "fuse", {"up"}, WithArithmetic(Large(), "up", ir::kTf32Even)),
              IsEmpty());
  EXPECT_THAT(Offered(before, "fuse", {"up"}, WithArithmetic(Large(), "main", ir::kTf32Even)),
              ElementsAre("", "skip"));
}

}  // namespace
}  // namespace lora::transforms
