#include "transforms/default_schedule.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/registry.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// $0 stands for the step.
std::string DefaultMoves(const ir::Step& step) {
  const std::vector<std::string> orders = Products(step);
  if (orders.empty()) {
    return ResultOf(step).ranges[ir::kRows].extent == 1
               ? "tile_blocks($0, m=1, n=64) tile_warps($0, m=1, n=32)"
               : "tile_blocks($0, m=8, n=32) tile_warps($0, m=8, n=4)";
  }
  std::string moves =
      "tile_blocks($0, m=64, n=128) tile_warps($0, m=32, n=32) tile_threads($0, m=4, n=8)";
  for (const char* pass : {"tile_reduction", "stage_shared", "stage_registers"}) {
    for (const std::string& order : orders)
      absl::StrAppend(&moves, pass, "($0, product=", order, ")");
  }
  return moves;
}

}  // namespace

bool NeedsDefaultSchedule(const ir::Step& step) {
  if (step.executor != ir::Executor::kOpen || SuitsLibrary(step)) return false;
  const auto* product = ir::FindFirst<ir::Matmul>(step.body);
  return product == nullptr || (step.body[0].As<ir::Mask>() != nullptr && !IsPacked(*product) &&
                                ir::FindFirst<ir::Compact>(step.body) == nullptr);
}

absl::StatusOr<ir::Program> WithDefaultSchedules(ir::Program program, const ir::Target& target) {
  std::string moves;
  for (const ir::Step& step : program.steps) {
    if (NeedsDefaultSchedule(step)) moves += absl::Substitute(DefaultMoves(step), step.name);
  }
  if (moves.empty()) return program;
  LORA_ASSIGN_OR_RETURN(const Trace trace, ParseTrace(moves));
  return Apply(program, trace, target);
}

}  // namespace lora::transforms
