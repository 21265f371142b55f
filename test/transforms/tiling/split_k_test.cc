#include "absl/strings/str_cat.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(SplitK, GivesEachChainItsOwnBlocksAndAddsThemUp) {
  const ir::Program before = GemmUpTo("tile_threads");
  EXPECT_EQ(Diff(before, After(before, "split_k(main)")), R"(
 assume main.arithmetic == 1
+assume main.seams == 0
 input A[m, k]
 output C[m, n]
+scratch main_slices[main.chains * m, n]
 kernel main warps 2 {
   register main_acc[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, {4:1, 8:2 lane}]
-  for bm < (m + 31) / 32 blocks {
+  for slice < (m + 31) / 32 * main.chains blocks {
     for bn < (n + 31) / 32 blocks {
-      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main using fma
-      copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
+      let chain = slice % main.chains
+      let bm = slice / main.chains
+      zero main_acc
+      let main_start = main.bounds[chain * 2]
+      let main_end = main.bounds[chain * 2 + 2]
+      matmul main_acc += A[bm * 32 +: 32 < m, main_start +: main_end - main_start], B[main_start +: main_end - main_start, bn * 32 +: 32 < n] order main using fma
+      copy main_slices[chain * m + bm * 32 +: 32 < chain * m + m, bn * 32 +: 32 < n] <- main_acc
     }
 }
+step main_sum {
+  register total[m, n]
+  zero total
+  for slice < 16 unrolled {
+    map total = total + main_slices[slice * m +: m < main.chains * m, 0 +: n]
+  }
+  copy C <- total
+}
)");
}

TEST(SplitK, KeepsTheBitsOfChainsWithSeams) {
  const ir::Program before = After(GemmUpTo("tile_warps"), "tensor_cores(main)");
  const ir::Program split = After(before, "split_k(main, seams=yes)");
  const ir::Program lowered = Lowered(After(
      split, "tile_reduction(main, k=8) stage_shared(main) stage_registers(main) pipeline(main)"));
  for (const ir::Case& values : {Ragged(ir::kTf32Even), WithChains(Ragged(ir::kTf32Even), "main",
                                                                   {0, 12, 31}, {4, 15, 35})}) {
    EXPECT_TRUE(SameBits(Gemm(), split, values));
    EXPECT_TRUE(SameBits(Gemm(), lowered, values));
  }
}

// One chain ends on a block, and the others inside one.
TEST(SplitK, KeepsTheBitsOfChainsInBlocks) {
  const ir::Case values =
      WithChains(Ragged(ir::kBlockedFma, {{"m", 9}, {"k", 700}}), "main", {0, 256, 557});
  const std::string threads =
      "tile_blocks(main, m=16, n=32) tile_warps(main, m=16, n=32) "
      "tile_threads(main, m=4, n=4, blocked=yes) ";
  const std::string tiles = " tile_reduction(main, k=32) stage_shared(main) stage_registers(main) ";
  for (const char* chains : {"split_k(main)", "split_chains(main)"}) {
    for (const char* more : {"", "pipeline(main, stages=3) peel_edges(main) unroll(main)"}) {
      const ir::Program scheduled = After(Gemm(), absl::StrCat(threads, chains, tiles, more));
      EXPECT_TRUE(SameBits(Gemm(), scheduled, values)) << chains << more;
      EXPECT_TRUE(SameBits(Gemm(), Lowered(scheduled), values)) << chains << more;
    }
  }
  const ir::Program pipelined =
      After(Gemm(), absl::StrCat(threads, "split_k(main)", tiles, "pipeline(main, stages=3)"));
  EXPECT_THAT(Try(pipelined, "prefetch(main)"), FailsWith("the end of its block"));
  EXPECT_THAT(Try(Gemm(), threads + "tile_reduction(main, k=24)"), FailsWith("divide a block"));
}

TEST(SplitK, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_warps"), "split_k(main)"), FailsWith("needs tile_threads"));
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "split_k(main)"), FailsWith("already"));
  EXPECT_THAT(Try(FusedLora(), "split_k(main)"), FailsWith("more than store one GEMM"));
}

// The likeliest schedule on Hopper, if `down` has this order.
std::string LikeliestWith(ir::Arithmetic main, ir::Arithmetic down,
                          const std::vector<int>& chains) {
  return Likeliest(Lora(), WithArithmetic(WithChains(Large(main), "down", chains), "down", down),
                   kSm90a);
}

TEST(SplitK, LeavesAGemmInBlocksWithMoreRowsToTheLibrary) {
  const ir::Case values = WithArithmetic(
      WithChains(Large(ir::kFma, {{"r", 32}}), "down", {0, 2048}), "down", ir::kBlockedFma);
  EXPECT_THAT(Offered(Lora(), "library", {"down"}, values), ElementsAre(""));
}

TEST(SplitK, IsOfferedToAFlatGemmOnlyInSeveralKnownChains) {
  const std::vector chains = {0, 1024, 2048, 3072};
  EXPECT_THAT(LikeliestWith(ir::kFma, ir::kBlockedFma, chains), HasSubstr("split_k(down"));
  EXPECT_THAT(LikeliestWith(ir::kTf32Even, ir::kTf32Even, chains), HasSubstr("split_k(down"));
  EXPECT_THAT(LikeliestWith(ir::kFma, ir::kFma, {0}), HasSubstr("library(down)"));
  EXPECT_THAT(LikeliestWith(ir::kFma, ir::kUnknownArithmetic, chains), HasSubstr("library(down)"));
}

}  // namespace
}  // namespace lora::transforms
