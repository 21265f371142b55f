#include "transforms/precision/repair.h"

#include <bit>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/precision/forecast.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Repair(ir::Program program, const std::string& step, int slots) {
  constexpr int kMmaColumns = 8;
  LORA_RETURN_IF_ERROR(FindOpenStep(program, step).status());
  LORA_ASSIGN_OR_RETURN(const FastPath path, FindFastPath(program, step));
  const std::vector<std::string> orders = Gemms(*path.exact);
  const bool by_fma = AssumedArithmetic(program, orders[0]) == ir::kFma;
  const int most = by_fma ? 64 : 128;
  if (slots < 16 || slots > most || !std::has_single_bit<unsigned>(slots))
    return Refusal("slots is a power of two from 16 to ", most);
  if (by_fma) {
    for (const std::string& order : orders) AssumeArithmetic(program, order, ir::kFma);
  }
  const int panel = by_fma ? 1 : kMmaColumns;

  ForecastRepair(program, *ir::FindFirst<ir::Mask>(path.fast->body), slots / panel);
  const ir::View flagged = path.report->out;
  const ir::Buffer marked = DeclareCleared(program, path, step + "_marked",
                                           ir::FindGlobal(program, flagged.buffer)->layout);
  path.report->out.buffer = marked.name;

  ir::Step repair = *path.exact;
  repair.name += "_repair";
  repair.body[0] = ir::Mask{path.report->out};
  repair.body.insert(repair.body.begin() + 1, ir::Compact{ResultOf(repair), slots, flagged, panel});
  program.steps.insert(program.steps.begin() + (path.exact - program.steps.data()), repair);
  return program;
}

const PassOf<RepairArgs> kRepairPass(
    {.name = "repair",
     .phase = Phase::kAlgebra,
     .summary = "recompute single outputs of split_precision, up to slots rows in a cell's panel",
     .serves = Serves::kDenseSteps,
     .preserves_bits = false,
     .parameters = {Number("slots", &RepairArgs::slots)}},
    [](const ir::Program& program, const Place& place, const RepairArgs& with, const ir::Target&) {
      return Repair(program, place.step, *with.slots);
    });

}  // namespace lora::transforms
