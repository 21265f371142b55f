#include "transforms/lowering/lower.h"

#include <utility>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/verify/verify.h"
#include "ir/walk.h"
#include "transforms/default_schedule.h"
#include "transforms/lowering/batch.h"
#include "transforms/lowering/expand.h"
#include "transforms/lowering/offsets.h"
#include "transforms/lowering/resources.h"
#include "transforms/lowering/roles.h"
#include "transforms/lowering/synchronise.h"
#include "transforms/lowering/tidy.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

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
    if (HasPanels(step)) return lacks("deal_panels");
    return lacks(IsRepair(step) ? "deal_columns" : "tile_warps");
  }
  for (const std::string& order : Gemms(step)) {
    const ir::Matmul& gemm = *FindGemm(program, {step.name, order});
    if (!RequireLanes(program, step, gemm).ok()) return lacks("tile_threads or tensor_cores");
    if (IsForWarpGroups(gemm) && step.producers == 0) return lacks("specialise");
    if (!IsFed(program, step, gemm)) {
      return lacks(IsTiled(gemm) ? "stage_registers" : "tile_reduction", " for the GEMM `", order,
                   "`");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ir::Program> Lower(const ir::Program& scheduled, const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const ir::Program program, WithDefaultSchedules(scheduled, target));
  const bool batched = !program.batch.empty();
  LORA_ASSIGN_OR_RETURN(ir::Program lowered, batched ? StackItems(program) : program);
  for (ir::Step& step : lowered.steps) {
    LORA_RETURN_IF_ERROR(CheckScheduled(program, step));
    if (step.executor != ir::Executor::kKernel) {
      step.executor = ir::Executor::kLibrary;
      continue;
    }
    LORA_RETURN_IF_ERROR(CheckResources(step, target));
    AssumeOffsetsFit(lowered, step);
    LORA_ASSIGN_OR_RETURN(
        ir::Step expanded,
        Expand(program, AssignRoles(program, Synchronise(PlanSharedMemory(step)))));
    if (batched) OffsetByItem(program, expanded);
    step = TidyIndices(program, std::move(expanded));
    const bool specific = ir::IsArchSpecific(step);
    if (ir::LeastArch(step) > target.arch || (specific && !target.specific)) {
      return Refusal("`", step.name, "` needs sm_", ir::LeastArch(step), specific ? "a" : "",
                     ", not ", target.Name());
    }
  }
  if (const absl::Status verdict = ir::Verify(lowered); !verdict.ok()) {
    return absl::InternalError(absl::StrCat("lowering broke the program: ", verdict.message()));
  }
  return lowered;
}

}  // namespace lora::transforms
