#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(StageShared, CopiesBothTilesThroughARingOfOneStage) {
  const ir::Program before = GemmUpTo("tile_reduction");
  const ir::Program after = After(before, "stage_shared(main)");
  EXPECT_EQ(Diff(before, after), R"(
   register main_acc[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, {4:1, 8:2 lane}]
+  shared main_a_tile[32, 8]
+  shared main_b_tile[8, 32]
   for bm < (m + 31) / 32 blocks {
       for kt < (k + 7) / 8 {
-        matmul main_acc += A[bm * 32 +: 32 < m, kt * 8 +: 8 < k], B[kt * 8 +: 8 < k, bn * 32 +: 32 < n] order main using fma
+        acquire main_a_tile, main_b_tile
+        copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k]
+        copy main_b_tile <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n]
+        commit main_a_tile, main_b_tile
+        wait main_a_tile, main_b_tile
+        matmul main_acc += main_a_tile, main_b_tile order main using fma
+        release main_a_tile, main_b_tile
       }
)");
  EXPECT_TRUE(SameBits(Gemm(), after));
}

TEST(StageShared, TransposesOnRequest) {
  const ir::Program after = After(GemmUpTo("tile_reduction"), "stage_shared(main, a=m, b=k)");
  EXPECT_EQ(Diff(GemmUpTo("stage_shared"), after), R"(
   register main_acc[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, {4:1, 8:2 lane}]
-  shared main_a_tile[32, 8]
-  shared main_b_tile[8, 32]
+  shared main_a_tile[32:1, 8:32]
+  shared main_b_tile[8:1, 32:8]
   for bm < (m + 31) / 32 blocks {
)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(After(after, "stage_registers(main)"))));
}

TEST(StageShared, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_warps"), "tile_reduction(main) stage_shared(main)"),
              FailsWith("needs tile_threads or tensor_cores first"));
  EXPECT_THAT(Try(GemmUpTo("tile_threads"), "split_chains(main) stage_shared(main)"),
              FailsWith("needs tile_reduction first"));
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "stage_shared(main)"), FailsWith("already staged"));
}

TEST(StageShared, OffersBothLayoutsOfA) {
  EXPECT_THAT(Offered(GemmUpTo("tile_reduction"), "stage_shared", {"main"}),
              IsSupersetOf({"a=k, b=n", "a=m, b=n", "skip"}));
}

}  // namespace
}  // namespace lora::transforms
