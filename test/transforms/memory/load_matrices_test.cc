#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

// `tiles` are the arguments of stage_shared.
ir::Program StagedFragments(const std::string& tiles = "a=k, b=n", int depth = 8) {
  return After(
      GemmUpTo("tile_warps"),
      "tensor_cores(main, rounding=truncate) tile_reduction(main, k=32) stage_shared(main, " +
          tiles + ") stage_registers(main, k=" + std::to_string(depth) + ")");
}

TEST(LoadMatrices, LoadsTheOperandsThatAreContiguousAlongK) {
  EXPECT_EQ(Diff(StagedFragments(), After(StagedFragments(), "load_matrices(main)")), R"(
         for kk < 4 {
-          copy main_a <- main_a_tile[0 +: 32, kk * 8 +: 8]
+          copy main_a <- main_a_tile[0 +: 32, kk * 8 +: 8] x4 using ldmatrix.x4
           copy main_b <- main_b_tile[kk * 8 +: 8, 0 +: 32]
)");
  EXPECT_THAT(ir::ToString(After(StagedFragments("a=m, b=k"), "load_matrices(main)")),
              testing::ContainsRegex("copy main_b <- [^\n]* using ldmatrix.x4"));
}

TEST(LoadMatrices, KeepsTheBitsWhenLowered) {
  for (const char* tiles : {"a=k, b=n", "a=m, b=k", "a=k, b=k"}) {
    for (const int depth : {8, 16}) {
      const ir::Program loaded = After(StagedFragments(tiles, depth), "load_matrices(main)");
      EXPECT_TRUE(SameBits(Gemm(), loaded, Ragged(ir::kTf32Truncate)));
      EXPECT_TRUE(SameBits(Gemm(), Lowered(loaded), Ragged(ir::kTf32Truncate)));
    }
  }
}

TEST(LoadMatrices, ComposesWithLaterPasses) {
  const ir::Program loaded = After(StagedFragments("a=k, b=k"), "load_matrices(main)");
  for (const char* later :
       {"swizzle(main, a=4, b=4)", "pad(main, a=4, b=4)", "vectorize(main)",
        "pipeline(main, stages=3) prefetch(main) peel_edges(main) unroll(main)"}) {
    EXPECT_TRUE(SameBits(Gemm(), Lowered(After(loaded, later)), Aligned(ir::kTf32Truncate)))
        << later;
  }
}

TEST(LoadMatrices, Refuses) {
  constexpr char kNoOperand[] = "no tensor-core operand comes from a shared tile";
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "load_matrices(main)"),
              FailsWith("needs stage_registers first"));
  EXPECT_THAT(Try(GemmUpTo("stage_registers"), "load_matrices(main)"), FailsWith(kNoOperand));
  EXPECT_THAT(Try(StagedFragments("a=m, b=n"), "load_matrices(main)"), FailsWith(kNoOperand));
  EXPECT_THAT(Try(StagedFragments(), "pipeline(main) load_matrices(main)"),
              FailsWith("must come before pipeline"));
  EXPECT_THAT(Try(StagedFragments(), "load_matrices(main) load_matrices(main)"),
              FailsWith("changes nothing"));
}

TEST(LoadMatrices, IsOfferedForDeepGemmsOnTensorCores) {
  const auto offered = [](const ir::Program& program, const ir::Case& values) {
    return Offered(program, "load_matrices", {"main"}, values);
  };
  EXPECT_THAT(offered(StagedFragments(), Large(ir::kTf32Truncate)), ElementsAre("", "skip"));
  EXPECT_THAT(offered(StagedFragments(), Large(ir::kTf32Truncate, {{"k", 16}})), IsEmpty());
  EXPECT_THAT(offered(GemmUpTo("stage_registers"), Large()), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
