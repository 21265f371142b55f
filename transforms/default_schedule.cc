#include "transforms/default_schedule.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "ir/walk.h"
#include "transforms/memory/stage_registers.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"
#include "transforms/tiling/tile_threads.h"
#include "transforms/tiling/tile_warps.h"

namespace lora::transforms {

Trace DefaultMoves(const ir::Program& program, const ir::Step& step) {
  const Place whole{step.name};
  if (const std::optional<int> axis = ReducedAxis(program, step)) {
    const int lines = SourceDim(program, step) == axis ? 4 : 32;  // Four warps.
    return {kTileBlocksPass(whole, {.m = lines, .n = lines})};
  }
  const auto tile = [&](TileBlocksArgs block, TileWarpsArgs warp) {
    return Trace{kTileBlocksPass(whole, block), kTileWarpsPass(whole, warp)};
  };
  const std::vector<std::string> orders = Gemms(step);
  if (orders.empty()) {
    if (AxisOfCells(program, step)) return tile({.m = 32, .n = 32}, {.m = 32, .n = 32});
    if (ResultOf(step).ranges[ir::kRows].extent == 1)
      return tile({.m = 1, .n = 64}, {.m = 1, .n = 32});
    return tile({.m = 8, .n = 32}, {.m = 8, .n = 4});
  }
  Trace trace = tile({.m = 64, .n = 128}, {.m = 32, .n = 32});
  trace.push_back(kTileThreadsPass(whole, {.m = 4, .n = 8}));
  for (const std::string& order : orders) trace.push_back(kTileReductionPass({step.name, order}));
  for (const std::string& order : orders) trace.push_back(kStageSharedPass({step.name, order}));
  for (const std::string& order : orders) trace.push_back(kStageRegistersPass({step.name, order}));
  return trace;
}

bool NeedsDefaultSchedule(const ir::Step& step) {
  if (step.executor != ir::Executor::kOpen || SuitsLibrary(step)) return false;
  const auto* gemm = ir::FindFirst<ir::Matmul>(step.body);
  return gemm == nullptr ||
         (step.body[0].As<ir::Mask>() != nullptr && !gemm->packed && !IsRepair(step));
}

absl::StatusOr<ir::Program> WithDefaultSchedules(const ir::Program& program,
                                                 const ir::Target& target) {
  Trace trace;
  for (const ir::Step& step : program.steps) {
    if (NeedsDefaultSchedule(step))
      std::ranges::copy(DefaultMoves(program, step), std::back_inserter(trace));
  }
  return Apply(program, trace, target);
}

}  // namespace lora::transforms
