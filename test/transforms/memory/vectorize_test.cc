#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program WithTransposingCopy() {
  return After(GemmUpTo("tile_reduction"), "stage_shared(main, a=m) stage_registers(main)");
}

TEST(Vectorize, WidensSharedAccessesWithoutAssumptions) {
  const ir::Program after = After(WithTransposingCopy(), "vectorize(main, global=none)");
  EXPECT_EQ(Diff(WithTransposingCopy(), after), R"(
         for kk < 8 {
-          copy main_a <- main_a_tile[0 +: 32, kk +: 1]
-          copy main_b <- main_b_tile[kk +: 1, 0 +: 32]
+          copy main_a <- main_a_tile[0 +: 32, kk +: 1] x4
+          copy main_b <- main_b_tile[kk +: 1, 0 +: 32] x4
           matmul main_acc += main_a, main_b order main using fma
)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after)));
}

TEST(Vectorize, WidensStraightGlobalAccessesWhereRowsAreAligned) {
  const ir::Program after = After(WithTransposingCopy(), "vectorize(main, global=straight)");
  EXPECT_EQ(Diff(After(WithTransposingCopy(), "vectorize(main, global=none)"), after), R"(
 assume main.seams == 0
+assume n % 4 == 0
 input A[m, k]
         copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k]
-        copy main_b_tile <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n]
+        copy main_b_tile x4 <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n] x4
         commit main_a_tile, main_b_tile
       }
-      copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
+      copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] x4 <- main_acc
     }
)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Ragged(ir::kFma, {{"n", 44}})));
}

TEST(Vectorize, WidensOnlyTheSourceOfATransposingCopy) {
  const ir::Program after = After(WithTransposingCopy(), "vectorize(main, global=all)");
  EXPECT_EQ(Diff(After(WithTransposingCopy(), "vectorize(main, global=straight)"), after), R"(
 assume main.seams == 0
+assume k % 4 == 0
 assume n % 4 == 0
         acquire main_a_tile, main_b_tile
-        copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k]
+        copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k] x4
         copy main_b_tile x4 <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n] x4
)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Aligned(ir::kFma, {{"m", 37}})));
}

TEST(Vectorize, AssumesThatChainsStartOnVectors) {
  const ir::Program after = After(GemmUpTo("tile_threads"), R"(
      split_chains(main) tile_reduction(main) stage_shared(main) stage_registers(main, k=4)
      vectorize(main))");
  EXPECT_THAT(Assumptions(after), Contains("main.alignment % 4 == 0"));
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after), WithChains(Aligned(), "main", {0, 20})));
}

// Were it not so, the tests above could pass with assumptions missing.
TEST(Vectorize, IsWrongWithoutItsAssumptions) {
  ir::Program lowered = Lowered(After(WithTransposingCopy(), "vectorize(main)"));
  lowered.assumptions.clear();
  EXPECT_THAT(test::RunOnRandomInputs(lowered, Ragged()), FailsWith("misaligned"));
}

TEST(Vectorize, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "vectorize(main)"),
              FailsWith("needs tile_warps, and stage_registers of every GEMM, first"));
  EXPECT_THAT(Try(GemmUpTo("pipeline"), "vectorize(main)"), FailsWith("must come before pipeline"));
  EXPECT_THAT(Try(WithTransposingCopy(), "vectorize(main) vectorize(main)"),
              FailsWith("no access can be widened"));
}

TEST(Vectorize, OffersWhatTheSizesAllow) {
  const auto offered = [](const ir::Sizes& sizes) {
    return Offered(WithTransposingCopy(), "vectorize", {"main"}, Large(ir::kFma, sizes));
  };
  EXPECT_THAT(offered({}), ElementsAre("global=none", "global=straight", "global=all", "skip"));
  EXPECT_THAT(offered({{"k", 3601}}), ElementsAre("global=none", "global=straight", "skip"));
  EXPECT_THAT(offered({{"n", 3601}}), ElementsAre("global=none", "skip"));
}

}  // namespace
}  // namespace lora::transforms
