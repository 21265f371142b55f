#include "mcts/schedule_state.h"

#include <algorithm>
#include <utility>

#include "emitter/module.h"
#include "ir/status.h"
#include "mcts/files.h"
#include "transforms/lowering/lower.h"

namespace lora::mcts {
namespace {

// How near the main product is to being the library's: 2 if it is, 1 if it still can be, or 0.
int LibraryStanding(const ir::Problem& problem, const ir::Program& program) {
  for (const ir::Step& step : program.steps) {
    const auto* product = step.body.size() == 1 ? step.body[0].As<ir::Matmul>() : nullptr;
    if (product == nullptr || product->order != problem.main_order) continue;
    if (step.executor == ir::Executor::kLibrary) return 2;
    if (step.executor == ir::Executor::kOpen) return 1;
  }
  return 0;
}

void KeepThoseNearestTheLibrary(const ir::Problem& problem,
                                std::vector<transforms::Choice>& choices) {
  int nearest = 0;
  for (const transforms::Choice& choice : choices) {
    nearest = std::max(nearest, LibraryStanding(problem, choice.next.program));
  }
  std::erase_if(choices, [&](const transforms::Choice& choice) {
    return LibraryStanding(problem, choice.next.program) < nearest;
  });
}

}  // namespace

ScheduleState::ScheduleState(const ir::Problem& problem, const ir::Target& target,
                             std::vector<ir::Case> cases, MainProduct main)
    : schedule_{.program = problem.root} {
  const std::string generated_order = main == MainProduct::kGenerated ? problem.main_order : "";
  space_ =
      std::make_shared<Space>(Space{problem, {target, std::move(cases), generated_order}, main});
}

ScheduleState::ScheduleState(std::shared_ptr<const Space> space, transforms::Schedule schedule)
    : space_(std::move(space)), schedule_(std::move(schedule)) {}

Decision ScheduleState::Next() const {
  transforms::Decision offered = transforms::NextDecision(schedule_, space_->options);
  if (space_->main == MainProduct::kLibrary) {
    KeepThoseNearestTheLibrary(space_->problem, offered.choices);
  }
  double total = 0;
  for (const transforms::Choice& choice : offered.choices) total += choice.prior;

  Decision decision{.name = std::move(offered.name)};
  for (transforms::Choice& choice : offered.choices) {
    decision.choices.push_back(
        {std::move(choice.label), total > 0 ? choice.prior / total : 1.0 / offered.choices.size(),
         std::unique_ptr<State>(new ScheduleState(space_, std::move(choice.next)))});
  }
  return decision;
}

absl::StatusOr<std::string> ScheduleState::Finish() {
  LORA_ASSIGN_OR_RETURN(ir::Program lowered,
                        transforms::Lower(schedule_.program, space_->options.target));
  const bool generated = ir::GeneratesMainProduct(space_->problem, lowered);
  if (generated != (space_->main == MainProduct::kGenerated)) {
    return Refusal("this tree is not for plans in which ", generated ? "a kernel" : "the library",
                   " computes `", space_->problem.main_order, "`");
  }
  LORA_ASSIGN_OR_RETURN(const std::string text, emitter::EmitCandidate(lowered));
  lowered_ = std::make_shared<const ir::Program>(std::move(lowered));
  return HashOf(text);
}

}  // namespace lora::mcts
