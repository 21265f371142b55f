#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Unroll, UnrollsTheStepsOfATileWholly) {
  const ir::Program before = GemmUpTo("stage_registers");
  const ir::Program after = After(before, "unroll(main)");
  EXPECT_EQ(Diff(before, after), R"(
         wait main_a_tile, main_b_tile
-        for kk < 8 {
+        for kk < 8 unrolled {
           copy main_a <- main_a_tile[0 +: 32, kk +: 1]
)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after)));
}

TEST(Unroll, TakesAFactorThatNeedNotDivideTheSteps) {
  const ir::Program before = After(GemmUpTo("pipeline"), "prefetch(main)");
  const ir::Program after = After(before, "unroll(main, factor=4)");
  EXPECT_EQ(Diff(before, after), R"(
         }
-        for kk < 7 {
+        for kk < 7 unroll 4 {
           copy main_a <- main_a_next
)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after)));
}

TEST(Unroll, Refuses) {
  const ir::Program before = GemmUpTo("stage_registers");
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "unroll(main)"),
              FailsWith("needs stage_registers first"));
  EXPECT_THAT(Try(before, "unroll(main, factor=2) unroll(main)"),
              FailsWith("`kk` is already unrolled"));
  EXPECT_THAT(Try(before, "unroll(main, factor=1)"), FailsWith("`kk` has 8 steps"));
  EXPECT_THAT(Try(before, "unroll(main, factor=8)"), FailsWith("`kk` has 8 steps"));
}

TEST(Unroll, OffersFactorsBelowTheNumberOfSteps) {
  EXPECT_THAT(Offered(GemmUpTo("stage_registers"), "unroll", {"main"}),
              ElementsAre("", "factor=4", "skip"));
}

}  // namespace
}  // namespace lora::transforms
