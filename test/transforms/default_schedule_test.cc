#include "transforms/default_schedule.h"

#include "ir/walk.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

std::vector<std::string> OpenSteps(const ir::Program& program) {
  std::vector<std::string> names;
  for (const ir::Step& step : program.steps) {
    if (step.executor == ir::Executor::kOpen) names.push_back(step.name);
  }
  return names;
}

TEST(DefaultSchedule, LeavesWhatTheLibraryCanDo) {
  EXPECT_EQ(Must(WithDefaultSchedules(Lora(), Sm(86))), Lora());
}

TEST(DefaultSchedule, ServesMapsAndMaskedGemmsButNoRepair) {
  const ir::Program split = After(Gemm(), "split_precision(main, fallback=none)");
  const ir::Program scheduled = Must(WithDefaultSchedules(split, Sm(86)));
  EXPECT_THAT(OpenSteps(scheduled), ElementsAre("main_fast"));
  EXPECT_TRUE(SameBits(split, scheduled));

  const ir::Program repaired = Must(WithDefaultSchedules(RepairUpTo("repair"), Sm(86)));
  EXPECT_THAT(OpenSteps(repaired), ElementsAre("main_fast", "main_repair"));
}

TEST(DefaultSchedule, LeavesWhatATraceHasScheduled) {
  const ir::Program tiled =
      After(Gemm(), "split_precision(main, fallback=none) tile_blocks(main_scan_a, m=32, n=256)");
  EXPECT_EQ(*ir::FindStep(Must(WithDefaultSchedules(tiled, Sm(86))), "main_scan_a"),
            *ir::FindStep(tiled, "main_scan_a"));
}

// These are the tiles that stored traces give the scans. They name no step of the forecast.
TEST(DefaultSchedule, CompletesAStoredTrace) {
  const ir::Program split = After(Gemm(), "split_precision(main) predict(main)");
  const ir::Program stored = After(split, R"(
      tile_blocks(main_scan_a, m=32, n=256) tile_blocks(main_scan_b, m=256, n=32)
      tile_blocks(main_sample, m=8, n=32) tile_blocks(main_top, m=32, n=32)
      tile_blocks(main_predict, m=8, n=32) tile_blocks(main_fast, m=32, n=32)
      tile_warps(main_scan_a, m=32, n=32) tile_warps(main_scan_b, m=128, n=32)
      tile_warps(main_sample, m=8, n=32) tile_warps(main_top, m=32, n=32)
      tile_warps(main_predict, m=8, n=32) tile_warps(main_fast, m=32, n=32)
      tensor_cores(main_fast) tile_reduction(main_fast, k=32) stage_registers(main_fast)
      vectorize(main_scan_a, global=straight) vectorize(main_scan_b, global=straight))");
  EXPECT_THAT(ir::ToString(stored), HasSubstr("kernel main_scan_a warps 8"));
  EXPECT_THAT(ir::ToString(stored), HasSubstr("for bn < (m + 31) / 32 blocks"));
  const ir::Tensors inputs = ScaledInputs(Gemm(), Aligned(), 0.25);
  EXPECT_THAT(ir::Interpret(Lowered(stored), Aligned(), inputs),
              test::SameBitsAs(Must(ir::Interpret(split, Aligned(), inputs))));
}

}  // namespace
}  // namespace lora::transforms
