#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(TileReduction, WalksOneChainInTiles) {
  const ir::Program before = GemmUpTo("tile_threads");
  const ir::Program after = After(before, "tile_reduction(main, k=8)");
  EXPECT_EQ(Diff(before, after), R"(
 assume main.arithmetic == 1
+assume main.chains == 1
+assume main.seams == 0
 input A[m, k]
     for bn < (n + 31) / 32 blocks {
-      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main using fma
+      zero main_acc
+      for kt < (k + 7) / 8 {
+        matmul main_acc += A[bm * 32 +: 32 < m, kt * 8 +: 8 < k], B[kt * 8 +: 8 < k, bn * 32 +: 32 < n] order main using fma
+      }
       copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
)");
  EXPECT_TRUE(SameBits(Gemm(), after));
}

TEST(TileReduction, CountsTilesFromTheStartOfEachChain) {
  const ir::Program before = After(GemmUpTo("tile_warps"), "tensor_cores(main) split_chains(main)");
  const ir::Program after = After(before, "tile_reduction(main, k=16)");
  EXPECT_EQ(Diff(before, after), R"(
         let main_end = main.bounds[chain * 2 + 2]
-        matmul main_acc += A[bm * 32 +: 32 < m, main_start +: main_end - main_start], B[main_start +: main_end - main_start, bn * 32 +: 32 < n] order main using mma.m16n8k8.tf32
+        for kt < (main_end - main_start + 15) / 16 {
+          matmul main_acc += A[bm * 32 +: 32 < m, main_start + kt * 16 +: 16 < main_end], B[main_start + kt * 16 +: 16 < main_end, bn * 32 +: 32 < n] order main using mma.m16n8k8.tf32
+        }
         if 0 < chain {
)");
  EXPECT_TRUE(SameBits(Gemm(), after, WithChains(Ragged(ir::kTf32Even), "main", {0, 19, 22})));
}

TEST(TileReduction, Refuses) {
  const ir::Program before = GemmUpTo("tile_threads");
  EXPECT_THAT(Try(Gemm(), "tile_reduction(main)"), FailsWith("needs tile_blocks first"));
  EXPECT_THAT(Try(before, "tile_reduction(main, k=12)"), FailsWith("k must be a multiple of 8"));
  EXPECT_THAT(Try(before, "tile_reduction(main, k=0)"), FailsWith("k must be a multiple of 8"));
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "tile_reduction(main)"), FailsWith("already tiled"));
}

TEST(TileReduction, OffersOneTileToAShallowGemmAndNoneToUnsplitChains) {
  const auto offered = [](const ir::Case& values) {
    return Offered(GemmUpTo("tile_threads"), "tile_reduction", {"main"}, values);
  };
  EXPECT_THAT(offered(Large()), IsSupersetOf({"k=8", "k=16", "k=32"}));
  EXPECT_THAT(offered(Large(ir::kFma, {{"k", 16}})), ElementsAre("k=16"));
  EXPECT_THAT(offered(WithChains(Large(), "main", {0, 2048})), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
