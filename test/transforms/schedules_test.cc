#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

struct Realistic {
  std::string name;
  int arch;
  ir::Case values;
  std::string trace;  // Follows library(down), fuse(main) and fuse(up).
};

void PrintTo(const Realistic& schedule, std::ostream* out) { *out << schedule.name; }

// Each case has a block that lies wholly inside, and more k-tiles than the ring has stages.
std::vector<Realistic> RealisticSchedules() {
  const ir::Sizes aligned = {{"m", 132}, {"n", 136}, {"k", 148}};
  const ir::Sizes ragged = {{"m", 131}, {"n", 133}, {"k", 101}, {"r", 16}};
  return {
      {"FmaThroughRegisters", 75, Aligned(ir::kFma, aligned), R"(
          tile_blocks(main, m=128, n=128) walk_blocks(main, rows=8) tile_warps(main, m=32, n=64)
          tile_threads(main, m=8, n=8) slice_epilogue(main, parts=2)
          tile_reduction(main, k=8) tile_reduction(main, product=up, k=16)
          stage_shared(main, a=m) stage_shared(main, product=up, a=m)
          stage_registers(main) stage_registers(main, product=up) vectorize(main) pad(main, a=4)
          pipeline(main, stages=2) prefetch(main) peel_edges(main) unroll(main) occupy(main))"},
      {"FmaRaggedChains", 86, WithChains(Ragged(ir::kFma, ragged), "main", {0, 67}), R"(
          tile_blocks(main, m=128, n=128) tile_warps(main, m=64, n=64) tile_threads(main, m=16, n=8)
          slice_epilogue(main, parts=2) split_chains(main, total=global)
          tile_reduction(main, k=16) tile_reduction(main, product=up, k=16)
          stage_shared(main, a=m) stage_shared(main, product=up)
          stage_registers(main) stage_registers(main, product=up, k=4)
          vectorize(main, global=none) swizzle(main, a=4) pipeline(main, stages=3) prefetch(main)
          peel_edges(main) unroll(main, factor=4))"},
      {"Tf32Aligned", 86, Aligned(ir::kTf32Even, aligned), R"(
          tile_blocks(main, m=128, n=128) walk_blocks(main, rows=4) tile_warps(main, m=64, n=64)
          tensor_cores(main) slice_epilogue(main, parts=4)
          tile_reduction(main, k=32) tile_reduction(main, product=up, k=16)
          stage_shared(main) stage_shared(main, product=up)
          stage_registers(main) stage_registers(main, product=up) vectorize(main)
          swizzle(main, a=4, b=8) pipeline(main, stages=3) prefetch(main) peel_edges(main)
          unroll(main))"},
      {"Tf32RaggedSeamsBesideFma", 90,
       WithArithmetic(WithChains(Ragged(ir::kTf32Away, ragged), "main", {0, 75}, {5}), "up",
                      ir::kFma),
       R"(
          tile_blocks(main, m=128, n=64) tile_warps(main, m=64, n=32)
          tensor_cores(main, rounding=away, rest=fma) split_chains(main, total=shared, seams=yes)
          tile_reduction(main, k=16) tile_reduction(main, product=up, k=16) stage_shared(main)
          stage_registers(main) stage_registers(main, product=up) vectorize(main, global=none)
          pad(main, a=4, b=8) pipeline(main, stages=4) peel_edges(main) unroll(main))"},
  };
}

class Schedules : public testing::TestWithParam<Realistic> {};

TEST_P(Schedules, KeepTheBitsWhenLowered) {
  const auto& [name, arch, values, trace] = GetParam();
  const ir::Program scheduled = After(Lora(), "library(down) fuse(main) fuse(up)" + trace, arch);
  EXPECT_TRUE(SameBits(Lora(), scheduled, values));
  EXPECT_TRUE(SameBits(Lora(), Lowered(scheduled, arch), values));
}

INSTANTIATE_TEST_SUITE_P(FullSize, Schedules, testing::ValuesIn(RealisticSchedules()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace lora::transforms
