#include "transforms/precision/predict.h"

#include <algorithm>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Predict(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(const FastPath path, FindFastPath(program, step));
  if (path.packs.empty()) return Refusal("the scans pack, and come before the forecast");
  if (path.packs[0]->body[0].As<ir::Mask>()) return Refusal("the fast path is already predicted");

  const ir::Buffer enabled =
      *ir::FindGlobal(program, path.fast->body[0].As<ir::Mask>()->view.buffer);
  for (ir::Step* pack : path.packs) MaskWhole(*pack, enabled);
  std::rotate(path.packs.front(), path.packs.back() + 1, path.fast);
  return program;
}

const PassOf<> kPredictPass(
    {.name = "predict",
     .phase = Phase::kAlgebra,
     .summary = "skip the packing of split_precision too, where the forecast skips its fast path",
     .serves = Serves::kDenseSteps},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return Predict(program, place.step);
    });

}  // namespace lora::transforms
