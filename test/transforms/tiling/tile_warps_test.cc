#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(TileWarps, DistributesTheAccumulatorToWarps) {
  const ir::Program before = After(Gemm(), "tile_blocks(main, m=32, n=96)");
  const ir::Program after = After(before, "tile_warps(main, m=16, n=32)");
  EXPECT_EQ(Diff(before, after), R"(
 output C[m, n]
-kernel main {
-  register main_acc[32, 96]
+kernel main warps 6 {
+  register main_acc[{16:32, 2:3 warp}, {32:1, 3:1 warp}]
   for bm < (m + 31) / 32 blocks {
)");
  EXPECT_TRUE(SameBits(Gemm(), after));
}

TEST(TileWarps, FinishesAKernelWithoutAGemm) {
  const ir::Program after =
      After(Lora(), "tile_blocks(sum, m=16, n=32) tile_warps(sum, m=8, n=32)");
  EXPECT_TRUE(SameBits(Lora(), Lowered(after)));
}

TEST(TileWarps, Refuses) {
  const ir::Program tiled = GemmUpTo("tile_blocks");
  EXPECT_THAT(Try(Gemm(), "tile_warps(main)"), FailsWith("needs tile_blocks first"));
  EXPECT_THAT(Try(tiled, "tile_warps(main, m=24, n=32)"),
              FailsWith("24 x 32 does not divide the block's tile of 32 x 32"));
  EXPECT_THAT(Try(tiled, "tile_warps(main, m=0, n=32)"), FailsWith("does not divide"));
  EXPECT_THAT(Try(GemmUpTo("tile_warps"), "tile_warps(main)"), FailsWith("already chosen"));
}

TEST(TileWarps, OffersTilesThatDivideTheBlocks) {
  EXPECT_THAT(Offered(GemmUpTo("tile_blocks"), "tile_warps", {"main"}),
              UnorderedElementsAre("m=16, n=32", "m=32, n=16", "m=32, n=32"));
}

}  // namespace
}  // namespace lora::transforms
