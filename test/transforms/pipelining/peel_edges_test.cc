#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(PeelEdges, DropsTheLimitsOfInnerTiles) {
  const ir::Program before = GemmUpTo("stage_shared");
  const ir::Program after = After(before, "peel_edges(main)");
  EXPECT_EQ(Diff(before, after), R"(
         acquire main_a_tile, main_b_tile
-        copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k]
-        copy main_b_tile <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n]
+        if bm * 32 + 32 <= m && kt * 8 + 8 <= k && bn * 32 + 32 <= n {
+          copy main_a_tile <- A[bm * 32 +: 32, kt * 8 +: 8]
+          copy main_b_tile <- B[kt * 8 +: 8, bn * 32 +: 32]
+        } else {
+          copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k]
+          copy main_b_tile <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n]
+        }
         commit main_a_tile, main_b_tile
)");
  EXPECT_TRUE(SameBits(Gemm(), after));
}

TEST(PeelEdges, StopsAtTheEndOfAChainInsideAPipeline) {
  const ir::Program before = After(GemmUpTo("tile_threads"), R"(
      split_chains(main) tile_reduction(main, k=8) stage_shared(main) stage_registers(main)
      pipeline(main, stages=2))");
  const ir::Program after = After(before, "peel_edges(main)");
  EXPECT_THAT(Diff(before, after), HasSubstr("main_start + kt * 8 + 16 <= main_end"));
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after), WithChains(Ragged(), "main", {0, 23})));
}

TEST(PeelEdges, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "peel_edges(main)"),
              FailsWith("needs stage_shared first"));
  EXPECT_THAT(Try(GemmUpTo("pipeline"), "peel_edges(main) peel_edges(main)"),
              FailsWith("already peeled"));
}

TEST(PeelEdges, IsOfferedOnlyForSeveralTiles) {
  const ir::Program before = GemmUpTo("pipeline");
  EXPECT_THAT(Offered(before, "peel_edges", {"main"}), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(before, "peel_edges", {"main"}, Large(ir::kFma, {{"k", 8}})), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
