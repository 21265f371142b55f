#include "transforms/lowering/lower.h"

#include <utility>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/lowering/expand.h"
#include "transforms/lowering/resources.h"
#include "transforms/lowering/synchronise.h"
#include "transforms/lowering/tidy.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

absl::Status CheckScheduled(const ir::Program& program, const ir::Step& step) {
  const auto lacks = [&](const auto&... what) {
    return Refusal("`", step.name, "` still needs ", what...);
  };
  if (step.executor == ir::Executor::kLibrary) return absl::OkStatus();
  if (step.executor == ir::Executor::kOpen) {
    return SuitsLibrary(step) ? absl::OkStatus() : lacks("tile_blocks");
  }
  if (step.warps == 0) {
    return lacks(ir::FindFirst<ir::Compact>(step.body) ? "deal_columns" : "tile_warps");
  }
  for (const std::string& order : Products(step)) {
    const ir::Matmul& product = *FindProduct(program, {step.name, order});
    if (!RequireLanes(program, step, product).ok()) return lacks("tile_threads or tensor_cores");
    if (!IsFed(program, step, product)) {
      return lacks("tile_reduction", IsListed(step, product) ? "" : " and stage_registers",
                   " for the product `", order, "`");
    }
  }
  return absl::OkStatus();
}

// Indices have 32 bits, with room for tiles that overhang. A grid's second dimension has 16.
void AssumeIndicesFit(ir::Program& program, const ir::Step& kernel) {
  constexpr int64_t kMostElements = int64_t{1} << 30;
  constexpr int64_t kMostGridRows = 65535;
  ir::ForEachView(kernel.body, [&](const ir::View& view) {
    if (const ir::Buffer* buffer = ir::FindGlobal(program, view.buffer)) {
      Assume(program, ir::LessEqual(buffer->layout.Span(), kMostElements));
    }
  });
  const std::vector<ir::Expr> grid = ir::Grid(kernel);
  if (grid.size() > 1) Assume(program, ir::LessEqual(grid[1], kMostGridRows));
}

}  // namespace

absl::StatusOr<ir::Program> Lower(const ir::Program& program, const ir::Target& target) {
  ir::Program lowered = program;
  for (ir::Step& step : lowered.steps) {
    LORA_RETURN_IF_ERROR(CheckScheduled(program, step));
    if (step.executor != ir::Executor::kKernel) {
      step.executor = ir::Executor::kLibrary;
      continue;
    }
    LORA_RETURN_IF_ERROR(CheckResources(step, target));
    AssumeIndicesFit(lowered, step);
    LORA_ASSIGN_OR_RETURN(ir::Step expanded, Expand(program, Synchronise(PlanSharedMemory(step))));
    step = TidyIndices(std::move(expanded));
    if (ir::LeastArch(step) > target.arch) {
      return Refusal("`", step.name, "` needs sm_", ir::LeastArch(step), ", not ", target.Name());
    }
  }
  return lowered;
}

}  // namespace lora::transforms
