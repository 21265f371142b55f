#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program OnTensorCores(const std::string& rounding) {
  return After(GemmUpTo("tile_warps"), "tensor_cores(main, rounding=" + rounding +
                                           ") tile_reduction(main) stage_shared(main)");
}

TEST(StageRegisters, LoadsWhatEachThreadMultiplies) {
  const ir::Program before = GemmUpTo("stage_shared");
  const ir::Program after = After(before, "stage_registers(main, k=4)");
  EXPECT_EQ(Diff(before, after), R"(
   shared main_b_tile[8, 32]
+  register main_a[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, 4:1]
+  register main_b[4:4, {4:1, 8:2 lane}]
   for bm < (m + 31) / 32 blocks {
         wait main_a_tile, main_b_tile
-        matmul main_acc += main_a_tile, main_b_tile order main using fma
+        for kk < 2 {
+          copy main_a <- main_a_tile[0 +: 32, kk * 4 +: 4]
+          copy main_b <- main_b_tile[kk * 4 +: 4, 0 +: 32]
+          matmul main_acc += main_a, main_b order main using fma
+        }
         release main_a_tile, main_b_tile
)");
  EXPECT_TRUE(SameBits(Gemm(), after));
}

TEST(StageRegisters, RoundsFragmentsAsTheOrderDoes) {
  const ir::Program before = OnTensorCores("away");
  EXPECT_EQ(Diff(before, After(before, "stage_registers(main)")), R"(
   shared main_b_tile[16, 32]
+  register main_a[{8:4 lane, 2:1, 2:1 warp}, {4:1 lane, 2:2}]
+  register main_b[{4:1 lane, 2:1}, {8:4 lane, 4:2}]
   for bm < (m + 31) / 32 blocks {
         wait main_a_tile, main_b_tile
-        matmul main_acc += main_a_tile, main_b_tile order main using mma.m16n8k8.tf32
+        for kk < 2 {
+          copy main_a <- main_a_tile[0 +: 32, kk * 8 +: 8]
+          copy main_b <- main_b_tile[kk * 8 +: 8, 0 +: 32]
+          map main_a = tf32.away(main_a)
+          map main_b = tf32.away(main_b)
+          matmul main_acc += main_a, main_b order main using mma.m16n8k8.tf32
+        }
         release main_a_tile, main_b_tile
)");
  for (const auto& [rounding, arithmetic] : {std::pair{"even", ir::kTf32Even},
                                             {"away", ir::kTf32Away},
                                             {"truncate", ir::kTf32Truncate}}) {
    const ir::Program after = After(OnTensorCores(rounding), "stage_registers(main)");
    EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Ragged(arithmetic)));
  }
}

TEST(StageRegisters, LoadsFromGlobalMemoryWithoutSharedTiles) {
  const ir::Program after = After(GemmUpTo("tile_reduction"), "stage_registers(main)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after)));
}

TEST(StageRegisters, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_warps"), "stage_registers(main)"),
              FailsWith("needs tile_threads or tensor_cores first"));
  EXPECT_THAT(Try(GemmUpTo("tile_threads"), "stage_registers(main)"),
              FailsWith("needs tile_reduction first"));
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "stage_registers(main, k=3)"),
              FailsWith("k must be a multiple of 1 that divides the tile's 8"));
  EXPECT_THAT(Try(OnTensorCores("even"), "stage_registers(main, k=4)"),
              FailsWith("k must be a multiple of 8 that divides the tile's 16"));
  EXPECT_THAT(Try(GemmUpTo("stage_registers"), "stage_registers(main)"),
              FailsWith("already in registers"));
}

TEST(StageRegisters, OffersDepthsOnlyWhereVectorsRunAlongK) {
  EXPECT_THAT(Offered(GemmUpTo("stage_shared"), "stage_registers", {"main"}),
              IsSupersetOf({"", "k=4"}));
  const ir::Program transposed = After(GemmUpTo("tile_reduction"), "stage_shared(main, a=m)");
  EXPECT_THAT(Offered(transposed, "stage_registers", {"main"}), ElementsAre(""));
}

}  // namespace
}  // namespace lora::transforms
