#include "absl/strings/str_cat.h"
#include "emitter/binding.h"
#include "emitter/module.h"
#include "ir/status.h"

namespace lora::emitter {

absl::StatusOr<std::string> EmitBaseline(const ir::Problem& problem) {
  ModulePlan root{.name = "baseline", .mode = "fp32", .lowered = problem.root};
  if (!problem.root.batch.empty()) {  // A plan's host has library calls only for single matrices.
    root.lowered.assumptions.push_back(ir::Equal(problem.root.Items(), 1));
    root.lowered.batch.clear();
  }
  LORA_ASSIGN_OR_RETURN(const std::string body, problem.FollowsReference()
                                                    ? EmitReferenceBinding(problem)
                                                    : EmitModule(problem, {.plans = {root}}));
  return absl::StrCat(
      "// BASELINE: the program `", problem.root.name,
      "` as library calls, emitted by lora-mcts. Do not edit.\n"
      "//\n"
      "// No search has gone into this file, and nothing was measured. It stands in "
      "until a search ends.\n\n",
      body);
}

}  // namespace lora::emitter
