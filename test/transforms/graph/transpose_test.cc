#include "test/transforms/fixture.h"
#include "transforms/lowering/lower.h"

namespace lora::transforms {
namespace {

TEST(Transpose, SwapsTheOperandsOfEveryGemm) {
  const ir::Program after = After(OpenFusedLora(), "transpose(main)");
  EXPECT_EQ(Diff(OpenFusedLora(), after), R"(
 step main {
-  register main_acc[m, n]
-  register up_acc[m, n]
-  matmul main_acc = W, X order main
-  matmul up_acc = A, T order up
-  map Y = main_acc + up_acc
+  register main_acc[n, m]
+  register up_acc[n, m]
+  matmul main_acc = X', W' order main packed
+  matmul up_acc = T', A' order up packed
+  map Y' = main_acc + up_acc
 }
)");
  EXPECT_TRUE(SameBits(Lora(), after, WithChains(Ragged(), "main", {0, 13, 30})));
}

TEST(Transpose, LetsOneKernelOnHopperReadBothOperandsWhereTheyLie) {
  const ir::Program program = After(OpenFusedLora(), R"(transpose(main)
      tile_blocks(main, m=128, n=64) tile_warps(main, m=16, n=64) tensor_cores(main)
      slice_epilogue(main, of=columns) tile_reduction(main, k=32) tile_reduction(main, product=up)
      stage_shared(main, a=m, b=k) warp_groups(main) stage_registers(main)
      stage_registers(main, product=up) vectorize(main) specialise(main, stages=2))",
                                    kSm90a);
  EXPECT_EQ(program.scratch.size(), 1);
  EXPECT_TRUE(SameBits(Lora(), Lowered(program, kSm90a),
                       Aligned(ir::kTf32Even, {{"m", 70}, {"n", 132}, {"k", 100}})));
}

TEST(Transpose, SwapsThePartsOfASplitGemmToo) {
  EXPECT_TRUE(SameBits(SplitLinear(), After(SplitLinear(), "transpose(main_fast)"),
                       Ragged(ir::kFma, {{"k", 150}})));
}

TEST(Transpose, LeavesAStepThatOnlyAKernelMayRun) {
  EXPECT_THAT(Try(Gemm(), "transpose(main) library(main)"), FailsWith("the library has no call"));
  EXPECT_THAT(Lower(After(Gemm(), "transpose(main)"), Sm(86)),
              FailsWith("still needs tile_blocks"));
}

TEST(Transpose, IsOfferedInPlaceOfPackingWhereTmaCanRoundAndReadTheOperands) {
  const auto offered = [](const char* pass, const ir::Case& values, int arch = kSm90a) {
    return Offered(OpenFusedLora(), pass, {"main"}, values, arch);
  };
  const ir::Case even = Large(ir::kTf32Even);
  EXPECT_THAT(offered("transpose", even), ElementsAre(""));
  EXPECT_THAT(offered("pack_operands", even), Contains("skip"));
  for (const ir::Case& values : {Large(ir::kTf32Away), Large(ir::kTf32Even, {{"n", 4095}}),
                                 WithChains(even, "main", {0, 2048})}) {
    EXPECT_THAT(offered("transpose", values), IsEmpty());
    EXPECT_THAT(offered("pack_operands", values), Not(Contains("skip")));
  }
  EXPECT_THAT(offered("transpose", Large()), IsEmpty());
  EXPECT_THAT(offered("transpose", even, 90), IsEmpty());
}

TEST(Transpose, Refusals) {
  EXPECT_THAT(Try(Lora(), "transpose(main) fuse(main)"), FailsWith("must come before transpose"));
  EXPECT_THAT(Try(Lora(), "transpose(sum)"), FailsWith("does not start with a GEMM"));
  EXPECT_THAT(Try(Gemm(), "transpose(main) transpose(main)"),
              FailsWith("already packed or transposed"));
}

}  // namespace
}  // namespace lora::transforms
