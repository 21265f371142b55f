#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(TensorCores, LaysTheAccumulatorOutInFragments) {
  const ir::Program before = GemmUpTo("tile_warps");
  const ir::Program after = After(before, "tensor_cores(main)");
  EXPECT_EQ(Diff(before, after), R"(
 order main(m, k, n)
+assume main.arithmetic == 2
 input A[m, k]
 kernel main warps 2 {
-  register main_acc[{16:32, 2:1 warp}, {32:1, 1:1 warp}]
+  register main_acc[{8:4 lane, 2:2, 2:1 warp}, {2:1, 4:1 lane, 4:4}]
   for bm < (m + 31) / 32 blocks {
     for bn < (n + 31) / 32 blocks {
-      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main
+      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main using mma.m16n8k8.tf32
       copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
)");
  EXPECT_TRUE(SameBits(Gemm(), after, Ragged(ir::kTf32Even)));
}

TEST(TensorCores, AssumesEachGemmsArithmetic) {
  EXPECT_THAT(Assumptions(After(FusedLora(), "tensor_cores(main, rounding=away)")),
              ElementsAre("main.arithmetic == 3", "up.arithmetic == 3"));
  const ir::Program mixed = After(FusedLora(), "tensor_cores(main, rounding=truncate, rest=fma)");
  EXPECT_THAT(Assumptions(mixed), ElementsAre("main.arithmetic == 4", "up.arithmetic == 1"));
  EXPECT_THAT(ir::ToString(mixed), HasSubstr("order up using fma"));
  EXPECT_TRUE(SameBits(Lora(), mixed, WithArithmetic(Ragged(ir::kTf32Truncate), "up", ir::kFma)));
}

TEST(TensorCores, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_warps"), "tensor_cores(main)", 75),
              FailsWith("sm_75 has no TF32 tensor cores"));
  EXPECT_THAT(Try(GemmUpTo("tile_blocks"), "tensor_cores(main)"),
              FailsWith("needs tile_warps first"));
  EXPECT_THAT(Try(GemmUpTo("tile_blocks"), "tile_warps(main, m=8, n=32) tensor_cores(main)"),
              FailsWith("the warp's 8 rows are not a multiple of the instruction's 16"));
  EXPECT_THAT(Try(GemmUpTo("tile_threads"), "tensor_cores(main)"),
              FailsWith("the lanes are already chosen"));
}

TEST(TensorCores, OffersJustTheReferencesArithmetic) {
  const auto offered = [](const ir::Case& values) {
    return Offered(FusedLora(), "tensor_cores", {"main"}, values);
  };
  EXPECT_THAT(offered(Large(ir::kTf32Away)), ElementsAre("rounding=away"));
  EXPECT_THAT(offered(WithArithmetic(Large(ir::kTf32Even), "up", ir::kFma)),
              ElementsAre("rounding=even, rest=fma"));
  EXPECT_THAT(offered(Large(ir::kFma)), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
