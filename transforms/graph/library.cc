#include "transforms/graph/library.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

Offer OfferLibrary(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* product = FindProduct(program, place);
  const bool can_follow =
      product == nullptr || CommonArithmetic(product->order, context) != ir::kUnknownArithmetic;
  // A shallow step left to the library costs a trip through memory that fusing would save.
  return {can_follow ? 1.0 : 0.0, {{IsDeep(program, place, context) ? 0.25 : 0.02, {}}}};
}

}  // namespace

absl::StatusOr<ir::Program> LeaveToLibrary(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  if (!found->buffers.empty()) return Refusal("the library cannot run the fused step `", step, "`");
  if (!SuitsLibrary(*found)) return Refusal("the library has no call for `", step, "`");
  found->executor = ir::Executor::kLibrary;
  return program;
}

Pass LibraryPass() {
  return {.name = "library",
          .phase = Phase::kAlgebra,
          .summary = "leave the step to the reference's library",
          .offer = OfferLibrary,
          .apply = [](const ir::Program& program, const Place& place, auto&&...) {
            return LeaveToLibrary(program, place.step);
          }};
}

}  // namespace lora::transforms
