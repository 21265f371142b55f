#include "transforms/graph/library.h"

#include "ir/library/call.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> LeaveToLibrary(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  if (!found->buffers.empty()) return Refusal("the library cannot run the fused step `", step, "`");
  const bool in_table = found->body.size() == 1 && ir::LibraryCallOf(program, found->body[0]).ok();
  if (!in_table && !SuitsLibrary(*found))
    return Refusal("the library has no call for `", step, "`");
  found->executor = ir::Executor::kLibrary;
  return program;
}

const PassOf<> kLibraryPass({.name = "library",
                             .phase = Phase::kAlgebra,
                             .summary = "leave the step to the reference's library"},
                            [](const ir::Program& program, const Place& place, NoArgs,
                               const ir::Target&) { return LeaveToLibrary(program, place.step); });

}  // namespace lora::transforms
