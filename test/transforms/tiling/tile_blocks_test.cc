#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(TileBlocks, GivesEachBlockATileAndAnAccumulator) {
  const ir::Program after = After(Gemm(), "tile_blocks(main, m=16, n=32)");
  EXPECT_EQ(Diff(Gemm(), after), R"(
 output C[m, n]
-step main {
-  matmul C = A, B order main
+kernel main {
+  register main_acc[16, 32]
+  for bm < (m + 15) / 16 blocks {
+    for bn < (n + 31) / 32 blocks {
+      matmul main_acc = A[bm * 16 +: 16 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main
+      copy C[bm * 16 +: 16 < m, bn * 32 +: 32 < n] <- main_acc
+    }
+  }
 }
)");
  EXPECT_TRUE(SameBits(Gemm(), after, WithChains(Ragged(), "main", {0, 20})));
}

TEST(TileBlocks, TilesEveryOperationOfAFusedStep) {
  const ir::Program before = After(Biased(), "fuse(main)");
  const ir::Program after = After(before, "tile_blocks(main, m=16, n=32)");
  EXPECT_EQ(Diff(before, after), R"(
 output Y[m, n]
-step main {
-  register main_acc[m, n]
-  matmul main_acc = A', B order main
-  map Y = main_acc + bias
+kernel main {
+  register main_acc[16, 32]
+  for bm < (m + 15) / 16 blocks {
+    for bn < (n + 31) / 32 blocks {
+      matmul main_acc = A'[bm * 16 +: 16 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main
+      map Y[bm * 16 +: 16 < m, bn * 32 +: 32 < n] = main_acc + bias[bm * 16 +: 16, bn * 32 +: 32 < n]
+    }
+  }
 }
)");
  EXPECT_TRUE(SameBits(Biased(), after));
}

TEST(TileBlocks, ScalesTheAccumulatorOfAScaledGemm) {
  ir::Program before = Gemm();
  before.steps[0].body[0].As<ir::Matmul>()->scale = -0.75;
  const ir::Program after = After(before, "tile_blocks(main, m=16, n=32)");
  EXPECT_EQ(Diff(After(Gemm(), "tile_blocks(main, m=16, n=32)"), after), R"(
       matmul main_acc = A[bm * 16 +: 16 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main
+      map main_acc = -0.75 * main_acc
       copy C[bm * 16 +: 16 < m, bn * 32 +: 32 < n] <- main_acc
)");
  EXPECT_TRUE(SameBits(before, after));
}

TEST(TileBlocks, RefusesEmptyTilesAndStepsThatAreNotOpen) {
  EXPECT_THAT(Try(Gemm(), "tile_blocks(main, m=0)"), FailsWith("a tile cannot be empty"));
  EXPECT_THAT(Try(GemmUpTo("tile_blocks"), "tile_blocks(main)"), FailsWith("already a kernel"));
  EXPECT_THAT(Try(Gemm(), "library(main) tile_blocks(main)"), FailsWith("is the library's"));
}

TEST(TileBlocks, OffersTilesWhoseAccumulatorAnSmCanHold) {
  const auto offered = Offered(Gemm(), "tile_blocks", {"main"});
  EXPECT_THAT(offered, IsSupersetOf({"m=32, n=32", "m=128, n=128", "m=128, n=256"}));
  EXPECT_THAT(offered, Not(Contains("m=256, n=256")));
  EXPECT_THAT(offered, Not(Contains("skip")));
}

}  // namespace
}  // namespace lora::transforms
