#include "transforms/pipelining/overlap.h"

#include <algorithm>
#include <iterator>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/default_schedule.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Overlap(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindAnyStep(program, step));
  if (found->executor != ir::Executor::kLibrary || FindGemm(program, {step}) == nullptr) {
    return Refusal("`", step, "` is not a GEMM of the library's");
  }
  std::vector<ir::Step>& steps = program.steps;
  for (const ir::Step& each : steps) {
    if (each.executor == ir::Executor::kOpen && !NeedsDefaultSchedule(each)) {
      return Refusal("`", each.name, "` is still open");
    }
    if (each.beside > 0) return Refusal("`", each.name, "` has the second stream");
  }

  const ir::Step moved = *found;
  const auto depends = [&](const ir::Step& other) {
    return !ir::AreIndependent(program, moved, other);
  };
  auto position = steps.erase(steps.begin() + (found - steps.data()));
  position = std::find_if(position, steps.end(), depends);
  const auto before = std::make_reverse_iterator(position);
  const auto beside = static_cast<int>(std::find_if(before, steps.rend(), depends) - before);
  if (beside == 0) return Refusal("no step can run beside `", step, "`");
  steps.insert(position, moved)->beside = beside;
  return program;
}

const PassOf<> kOverlapPass(
    {.name = "overlap",
     .phase = Phase::kOverlap,
     .summary = "run a library GEMM on a second stream, beside the steps that allow it"},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return Overlap(program, place.step);
    });

}  // namespace lora::transforms
