#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(SplitChains, KeepsFinishedChainsInScratch) {
  const ir::Program before = GemmUpTo("tile_threads");
  EXPECT_EQ(Diff(before, After(before, "split_chains(main)")), R"(
 assume main.arithmetic == 1
+assume main.seams == 0
 input A[m, k]
 output C[m, n]
+scratch main_total[{4:256, 2:4, 2:64, 2:128, (m + 31) / 32:(n + 31) / 32 * 1024}, {4:1, 8:8, (n + 31) / 32:1024}]
 kernel main warps 2 {
     for bn < (n + 31) / 32 blocks {
-      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main using fma
+      for chain < main.chains {
+        zero main_acc
+        let main_start = main.bounds[chain * 2]
+        let main_end = main.bounds[chain * 2 + 2]
+        matmul main_acc += A[bm * 32 +: 32 < m, main_start +: main_end - main_start], B[main_start +: main_end - main_start, bn * 32 +: 32 < n] order main using fma
+        if 0 < chain {
+          map main_acc = main_total[bm * 32 +: 32, bn * 32 +: 32] + main_acc
+        }
+        if chain + 1 < main.chains {
+          map main_total[bm * 32 +: 32, bn * 32 +: 32] = main_acc + 0
+        }
+      }
       copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
)");
}

TEST(SplitChains, RunsAChainWithASeamInTwoParts) {
  const ir::Program before = After(GemmUpTo("tile_warps"), "tensor_cores(main)");
  const ir::Program after = After(before, "split_chains(main, total=shared, seams=yes)");
  EXPECT_EQ(Diff(before, after), R"(
   register main_acc[{8:4 lane, 2:2, 2:1 warp}, {2:1, 4:1 lane, 4:4}]
+  shared main_total[{8:8, 2:128, 2:64}, {2:1, 4:2, 4:256}]
   for bm < (m + 31) / 32 blocks {
     for bn < (n + 31) / 32 blocks {
-      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main using mma.m16n8k8.tf32
+      for chain < main.chains {
+        zero main_acc
+        for part < 2 {
+          let main_start = main.bounds[chain * 2 + part]
+          let main_end = main.bounds[chain * 2 + part + 1]
+          matmul main_acc += A[bm * 32 +: 32 < m, main_start +: main_end - main_start], B[main_start +: main_end - main_start, bn * 32 +: 32 < n] order main using mma.m16n8k8.tf32
+        }
+        if 0 < chain {
+          map main_acc = main_total + main_acc
+        }
+        if chain + 1 < main.chains {
+          map main_total = main_acc + 0
+        }
+      }
       copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
)");
  EXPECT_TRUE(SameBits(Gemm(), after, WithChains(Ragged(ir::kTf32Even), "main", {0, 22}, {3, 27})));
}

TEST(SplitChains, FollowsAnyChainsWithTheTotalInAnySpace) {
  for (const std::string total : {"global", "shared", "registers"}) {
    const ir::Program after =
        After(GemmUpTo("tile_threads"), "split_chains(main, total=" + total + ")");
    for (const std::vector<int>& starts : {std::vector{0}, {0, 20}, {0, 1, 13, 42}}) {
      EXPECT_TRUE(SameBits(Gemm(), after, WithChains(Ragged(), "main", starts)));
    }
  }
}

TEST(SplitChains, GivesEachSliceOfAnEpilogueItsOwnTotal) {
  const ir::Program after = After(FusedLora(), R"(
      tile_threads(main, m=8, n=4) slice_epilogue(main)
      split_chains(main) split_chains(main, product=up))");
  const std::string finish = R"(
      tile_reduction(main) stage_registers(main)
      tile_reduction(main, product=up) stage_registers(main, product=up) vectorize(main, global=none))";
  EXPECT_TRUE(SameBits(Lora(), Lowered(After(after, finish)),
                       WithChains(WithChains(Ragged(), "main", {0, 20}), "up", {0, 2})));
}

TEST(SplitChains, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_warps"), "split_chains(main)"),
              FailsWith("needs tile_threads or tensor_cores first"));
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "split_chains(main)"),
              FailsWith("already split or tiled"));
}

TEST(SplitChains, IsOfferedAsTheOrderNeedsIt) {
  const auto offered = [](const ir::Case& values) {
    return Offered(GemmUpTo("tile_threads"), "split_chains", {"main"}, values);
  };
  EXPECT_THAT(offered(Large()), IsEmpty());
  EXPECT_THAT(offered(WithChains(Large(), "main", {0, 2048})),
              UnorderedElementsAre("total=global, seams=no", "total=shared, seams=no",
                                   "total=registers, seams=no"));
  EXPECT_THAT(offered(WithChains(Large(), "main", {0}, {4})),
              ElementsAre("total=global, seams=yes"));
}

}  // namespace
}  // namespace lora::transforms
