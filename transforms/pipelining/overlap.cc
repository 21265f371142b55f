#include "transforms/pipelining/overlap.h"

#include <algorithm>
#include <iterator>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/default_schedule.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// The second stream's work is queued last, so it had better be the short product.
Offer OfferOverlap(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* product = FindProduct(program, place);
  if (product == nullptr) return {};
  const auto [rows, cols] = product->out.ranges;
  const bool flat = HoldsAlways(ir::LessEqual(ir::Min(rows.extent, cols.extent), 128), context);
  return {flat ? 0.4 : 3, {{1, {}}}};
}

}  // namespace

absl::StatusOr<ir::Program> Overlap(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindAnyStep(program, step));
  if (found->executor != ir::Executor::kLibrary || FindProduct(program, {step}) == nullptr) {
    return Refusal("`", step, "` is not a product of the library's");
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

Pass OverlapPass() {
  return {.name = "overlap",
          .phase = Phase::kOverlap,
          .summary = "run a library product on a second stream, beside the steps that allow it",
          .offer = OfferOverlap,
          .apply = [](const ir::Program& program, const Place& place, auto&&...) {
            return Overlap(program, place.step);
          }};
}

}  // namespace lora::transforms
