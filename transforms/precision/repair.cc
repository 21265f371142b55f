#include "transforms/precision/repair.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/precision/forecast.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Repair(ir::Program program, const std::string& step, int slots) {
  LORA_RETURN_IF_ERROR(FindOpenStep(program, step).status());
  LORA_ASSIGN_OR_RETURN(const FastPath path, FindFastPath(program, step));
  if (slots != 16 && slots != 32 && slots != 64) return Refusal("slots is 16, 32 or 64");
  const std::vector<std::string> orders = Gemms(*path.exact);
  if (AssumedArithmetic(program, orders[0]) != ir::kFma) {
    return Refusal("one thread cannot repeat the sums of a tensor core");
  }
  for (const std::string& order : orders) AssumeArithmetic(program, order, ir::kFma);

  ForecastRepair(program, *ir::FindFirst<ir::Mask>(path.fast->body), slots);
  const ir::View flagged = path.report->out;
  const ir::Buffer marked = DeclareCleared(program, path, step + "_marked",
                                           ir::FindGlobal(program, flagged.buffer)->layout);
  path.report->out.buffer = marked.name;

  ir::Step repair = *path.exact;
  repair.name += "_repair";
  repair.body[0] = ir::Mask{path.report->out};
  repair.body.insert(repair.body.begin() + 1, ir::Compact{ResultOf(repair), slots, flagged});
  program.steps.insert(program.steps.begin() + (path.exact - program.steps.data()), repair);
  return program;
}

const PassOf<RepairArgs> kRepairPass(
    {.name = "repair",
     .phase = Phase::kAlgebra,
     .summary = "recompute single outputs of split_precision, up to slots in a cell's column",
     .serves = Serves::kDenseSteps,
     .preserves_bits = false,
     .parameters = {Number("slots", &RepairArgs::slots)}},
    [](const ir::Program& program, const Place& place, const RepairArgs& with, const ir::Target&) {
      return Repair(program, place.step, *with.slots);
    });

}  // namespace lora::transforms
