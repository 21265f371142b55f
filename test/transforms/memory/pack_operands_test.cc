#include <cmath>

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

// Schedules a packed GEMM with chains, and with the vectors that need no assumption.
ir::Program PackedKernels(const ir::Program& root, const std::string& packing,
                          const std::string& lanes, const std::string& a_tile = "m") {
  return After(
      root,
      "pack_operands(main, " + packing + R"()
      tile_blocks(main_pack_a, m=32, n=32) tile_warps(main_pack_a, m=32, n=32)
      tile_blocks(main_pack_b, m=32, n=64) tile_warps(main_pack_b, m=32, n=32)
      tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32) )" +
          lanes +
          " split_chains(main, total=registers, seams=yes) tile_reduction(main, "
          "k=16) stage_shared(main, a=" +
          a_tile +
          ") stage_registers(main) vectorize(main, global=none) pipeline(main) peel_edges(main)");
}

TEST(PackOperands, CopiesBothToPaddedScratch) {
  EXPECT_EQ(Diff(Gemm(), After(Gemm(), "pack_operands(main, rounding=even)")), R"(
 order main(m, k, n)
+assume main.arithmetic == 2
 input A[m, k]
 output C[m, n]
+scratch main_a_packed[(m + 31) / 32 * 32:1, k:(m + 31) / 32 * 32]
+scratch main_b_packed[k, (n + 31) / 32 * 32]
+step main_pack_a {
+  map main_a_packed = tf32.even(A[0 +: (m + 31) / 32 * 32 < m, 0 +: k])
+}
+step main_pack_b {
+  map main_b_packed = tf32.even(B[0 +: k, 0 +: (n + 31) / 32 * 32 < n])
+}
 step main {
-  matmul C = A, B order main
+  matmul C = main_a_packed[0 +: m < (m + 31) / 32 * 32, 0 +: k], main_b_packed[0 +: k, 0 +: n < (n + 31) / 32 * 32] order main packed
 }
)");
}

TEST(PackOperands, KeepsTheBitsOfEveryRoot) {
  for (const ir::Program& root :
       {Gemm(), Biased(), After(Lora(), "library(down) fuse(main) fuse(up)")}) {
    for (const std::string along : {"m", "k"}) {
      const std::string move = "pack_operands(main, a=" + along;
      EXPECT_TRUE(SameBits(root, After(root, move + ")"), WithChains(Ragged(), "main", {0, 13})));
      EXPECT_TRUE(SameBits(root, After(root, move + ", rounding=even)"), Ragged(ir::kTf32Even)));
      EXPECT_TRUE(SameBits(root, After(root, move + ", rounding=away)"), Ragged(ir::kTf32Away)));
    }
  }
}

TEST(PackOperands, GivesVectorCopiesAtOddSizesAndChainStarts) {
  const ir::Program fma = Lowered(PackedKernels(Gemm(), "a=m", "tile_threads(main, m=4, n=4)"));
  const ir::Program tf32 = Lowered(PackedKernels(Gemm(), "rounding=even", "tensor_cores(main)"));
  EXPECT_TRUE(SameBits(Gemm(), fma, WithChains(Ragged(), "main", {0, 13, 30})));
  EXPECT_TRUE(SameBits(Gemm(), tf32, WithChains(Ragged(ir::kTf32Even), "main", {0, 21}, {3, 26})));
  for (const ir::Program& program : {fma, tf32}) {
    EXPECT_THAT(ir::ToString(program.steps.back()), HasSubstr("cp.async.b128("));
    EXPECT_THAT(ir::ToString(program.steps.back()), Not(HasSubstr("cp.async.b32(")));
  }
}

TEST(PackOperands, AlongKKeepsTheBitsOfAlignedChains) {
  const ir::Program packed = PackedKernels(Gemm(), "a=k, rounding=even", "tensor_cores(main)", "k");
  EXPECT_TRUE(
      SameBits(Gemm(), Lowered(packed), WithChains(Aligned(ir::kTf32Even), "main", {0, 20})));
}

TEST(PackOperands, LeavesTheGemmToRoundOnlyIfItDidNot) {
  const auto gemm = [](const char* packing) {
    return ir::ToString(PackedKernels(Gemm(), packing, "tensor_cores(main)").steps.back());
  };
  EXPECT_THAT(gemm("rounding=none"), HasSubstr("tf32.even"));
  EXPECT_THAT(gemm("rounding=even"), Not(HasSubstr("tf32.even")));
}

TEST(PackOperands, BehindAFastPathCopiesOnlyIfACellIsFlagged) {
  const ir::Program split = After(Gemm(), "split_precision(main, form=f16) predict(main)");
  const ir::Program packed = After(split, "pack_operands(main, rounding=even)");
  const ir::Program lowered = WithLowered(
      After(packed, "tile_blocks(main_any, m=32, n=32) tile_warps(main_any, m=32, n=32)"),
      "main_any");
  const ir::Case values = Ragged(ir::kTf32Even, {{"m", 260}});
  for (const bool outlier : {false, true}) {
    ir::Tensors inputs = ScaledInputs(Gemm(), values, 0.25);
    if (outlier) inputs["A"].back() = 1e6;
    const ir::Tensors all = Must(ir::InterpretKeepingScratch(lowered, values, inputs));
    EXPECT_EQ(all.at("C"), Must(ir::Interpret(split, values, inputs)).at("C"));
    EXPECT_EQ(std::isnan(all.at("main_a_packed")[0]), !outlier);
  }
  EXPECT_THAT(Try(Gemm(), "split_precision(main) pack_operands(main) repair(main)"),
              FailsWith("must come before pack_operands"));
  EXPECT_THAT(Offered(RepairUpTo("repair"), "pack_operands", {"main"}), IsEmpty());
}

TEST(PackOperands, Refuses) {
  EXPECT_THAT(Try(Lora(), "pack_operands(sum)"), FailsWith("`sum` does not start with a GEMM"));
  EXPECT_THAT(Try(Gemm(), "pack_operands(main) pack_operands(main)"),
              FailsWith("the operands are already packed"));
  EXPECT_THAT(Try(Gemm(), "tile_blocks(main) pack_operands(main)"), Not(IsOk()));
  EXPECT_THAT(Try(Gemm(), "pack_operands(main) library(main)"), Not(IsOk()));
}

TEST(PackOperands, OffersTheReferencesRoundingAndTransposesForOddChains) {
  const auto offered = [](const ir::Case& values) {
    return Offered(Gemm(), "pack_operands", {"main"}, values);
  };
  EXPECT_THAT(offered(Large()), ElementsAre("a=m", "skip"));
  EXPECT_THAT(offered(Large(ir::kTf32Away)), ElementsAre("a=k, rounding=away", "skip"));
  EXPECT_THAT(offered(WithChains(Large(ir::kTf32Even), "main", {0, 1366})),
              ElementsAre("a=m, rounding=even", "skip"));
  EXPECT_THAT(offered(Large(ir::kFma, {{"k", 32}})), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
