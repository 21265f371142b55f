#include "transforms/lowering/offsets.h"

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(WidenOffsets, LeavesNoGemmWithAStrideIn32Bits) {
  const auto with_a_stride = testing::ContainsRegex(R"(\) \* [nk]\b)");
  const ir::Program narrow = Lowered(GemmUpTo("pipeline"));
  EXPECT_THAT(ir::ToString(narrow.steps[0]), with_a_stride);
  const std::string wide = ir::ToString(WidenOffsets(narrow).steps[0]);
  EXPECT_THAT(wide, Not(with_a_stride));
  EXPECT_THAT(wide, HasSubstr("mul64("));
}

TEST(WidenOffsets, ReachesThePartsThatHaveNames) {
  const ir::Program narrow =
      Lowered(After(Lora(), "tile_blocks(sum, m=8, n=256) tile_warps(sum, m=8, n=32)"));
  EXPECT_THAT(ir::ToString(WidenOffsets(narrow)),
              testing::ContainsRegex("let offset = [^\n]*mul64"));
}

TEST(WidenOffsets, ServesJustTheSizesThatTheNarrowProgramDoesNot) {
  const ir::Program narrow = Lowered(GemmUpTo("pipeline"));
  const ir::Program wide = WidenOffsets(narrow);
  for (const int64_t m : {4096, 1 << 18, (1 << 18) + 1, 1 << 20}) {
    const ir::Case values = Large(ir::kFma, {{"m", m}});
    EXPECT_EQ(ir::CheckAssumptions(narrow, values).ok(), m <= 1 << 18);
    EXPECT_EQ(ir::CheckAssumptions(wide, values).ok(), m > 1 << 18);
  }
  EXPECT_THAT(ir::CheckAssumptions(wide, Large(ir::kFma, {{"k", 1 << 22}})),
              FailsWith("k <= 2097152"));
}

TEST(WidenOffsets, KeepsTheBits) {
  ir::Program wide = WidenOffsets(Lowered(GemmUpTo("pipeline")));
  wide.assumptions.clear();  // No matrix that it is meant for suits the interpreter.
  EXPECT_TRUE(SameBits(Gemm(), wide));
}

}  // namespace
}  // namespace lora::transforms
