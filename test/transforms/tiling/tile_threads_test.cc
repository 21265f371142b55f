#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(TileThreads, DistributesSquaresToLanesAndAssumesFma) {
  const ir::Program before = GemmUpTo("tile_warps");
  const ir::Program after = After(before, "tile_threads(main, m=4, n=4)");
  EXPECT_EQ(Diff(before, after), R"(
 order main(m, k, n)
+assume main.arithmetic == 1
 input A[m, k]
 kernel main warps 2 {
-  register main_acc[{16:32, 2:1 warp}, {32:1, 1:1 warp}]
+  register main_acc[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, {4:1, 8:2 lane}]
   for bm < (m + 31) / 32 blocks {
     for bn < (n + 31) / 32 blocks {
-      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main
+      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main using fma
       copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
)");
  EXPECT_TRUE(SameBits(Gemm(), after));
}

TEST(TileThreads, CoversEveryGemmOfTheKernel) {
  const ir::Program after = After(FusedLora(), "tile_threads(main, m=8, n=4)");
  EXPECT_THAT(Assumptions(after), ElementsAre("main.arithmetic == 1", "up.arithmetic == 1"));
  EXPECT_TRUE(SameBits(Lora(), after));
}

TEST(TileThreads, Refuses) {
  const ir::Program warps = GemmUpTo("tile_warps");
  EXPECT_THAT(Try(GemmUpTo("tile_blocks"), "tile_threads(main)"),
              FailsWith("needs tile_warps first"));
  EXPECT_THAT(Try(warps, "tile_threads(main, m=2, n=8)"),
              FailsWith("2 x 8 is not made of 4 x 4 squares"));
  EXPECT_THAT(Try(warps, "tile_threads(main, m=8, n=8)"),
              FailsWith("32 tiles of 8 x 8 do not make the warp's 16 x 32"));
  EXPECT_THAT(Try(GemmUpTo("tile_threads"), "tile_threads(main, m=4, n=4)"),
              FailsWith("the lanes are already chosen"));
  EXPECT_THAT(Try(Lora(), "tile_blocks(sum) tile_warps(sum) tile_threads(sum)"),
              FailsWith("`sum` has no GEMM"));
}

TEST(TileThreads, OffersTilesThatFillTheWarpsOnlyForFma) {
  EXPECT_THAT(Offered(FusedLora(), "tile_threads", {"main"}),
              UnorderedElementsAre("m=4, n=8", "m=8, n=4"));
  EXPECT_THAT(Offered(FusedLora(), "tile_threads", {"main"}, Large(ir::kTf32Even)), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
