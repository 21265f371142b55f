#include "mcts/evaluate/schedule_state.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "emitter/module.h"
#include "ir/status.h"
#include "mcts/store/files.h"
#include "transforms/graph/move_sum.h"
#include "transforms/lowering/lower.h"
#include "transforms/precision/split_precision.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using transforms::kSplitPrecisionPass;

// A moved sum counts too: it is another fast path beside the plain GEMM.
bool IsSplit(const transforms::Schedule& schedule) {
  return absl::c_any_of(schedule.trace, [](const transforms::Move& move) {
    return move.pass == &kSplitPrecisionPass || move.pass == &transforms::kMoveSumPass;
  });
}

// How near the main GEMM is to being the library's: 2 if it is, 1 if it still can be, or 0.
int LibraryStanding(const ir::Problem& problem, const ir::Program& program) {
  for (const ir::Step& step : program.steps) {
    const auto* gemm = step.body.size() == 1 ? step.body[0].As<ir::Matmul>() : nullptr;
    if (gemm == nullptr || gemm->order != problem.main_order) continue;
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

bool ScheduleState::Space::LeadsToSplit(const transforms::Schedule& schedule) const {
  // A pass's fault has to be reported, whatever the tree.
  if (IsSplit(schedule) || !schedule.fault.ok()) return true;
  const auto [known, is_new] =
      leads_to_split.try_emplace({ToString(schedule.trace), schedule.decisions_passed});
  if (is_new) {
    const transforms::Decision decision = transforms::NextDecision(schedule, options);
    known->second = !transforms::Precedes(&kSplitPrecisionPass, decision.question.pass) &&
                    absl::c_any_of(decision.choices, [&](const transforms::Choice& choice) {
                      return LeadsToSplit(choice.next);
                    });
  }
  return known->second;
}

transforms::Decision ScheduleState::Space::NextDecision(
    const transforms::Schedule& schedule) const {
  transforms::Decision decision = transforms::NextDecision(schedule, options);
  std::vector<transforms::Choice>& choices = decision.choices;
  if (main == MainGemm::kSplit) {
    std::erase_if(choices, [&](const auto& choice) { return !LeadsToSplit(choice.next); });
    return decision;
  }
  // Declining to split is left out of the path, which then can guide a tree of split plans.
  if (std::erase_if(choices, [](const auto& choice) { return IsSplit(choice.next); }) > 0 &&
      choices.size() == 1) {
    return NextDecision(choices[0].next);
  }
  if (main == MainGemm::kLibrary) KeepThoseNearestTheLibrary(problem, choices);
  return decision;
}

ScheduleState::ScheduleState(const ir::Problem& problem, const ir::Target& target,
                             std::vector<ir::Case> cases, MainGemm main, Subspace subspace)
    : schedule_{.program = problem.root} {
  const std::string generated_order = main == MainGemm::kLibrary ? "" : problem.main_order;
  const transforms::Tolerance tolerance{problem.rtol, problem.atol, !problem.FollowsReference()};
  space_ = std::make_shared<Space>(Space{
      problem, {target, std::move(cases), generated_order, tolerance}, main, std::move(subspace)});
}

ScheduleState::ScheduleState(std::shared_ptr<const Space> space, transforms::Schedule schedule)
    : space_(std::move(space)), schedule_(std::move(schedule)) {}

transforms::Decision ScheduleState::Offered(const transforms::Schedule& schedule) const {
  transforms::Decision offered = space_->NextDecision(schedule);
  Narrow(space_->subspace, offered.choices);
  return offered;
}

Decision ScheduleState::Next() const {
  transforms::Decision offered = Offered(schedule_);
  if (offered.choices.empty()) return {};
  double total = 0;
  for (const transforms::Choice& choice : offered.choices) total += choice.prior;

  Decision decision{.name = ToString(offered.question)};
  for (auto& [label, prior, next] : offered.choices) {
    decision.choices.push_back(
        {ToString(label), total > 0 ? prior / total : 1.0 / offered.choices.size(),
         std::unique_ptr<State>(new ScheduleState(space_, std::move(next))), Amount(label)});
  }
  return decision;
}

absl::StatusOr<std::string> ScheduleState::Finish() {
  LORA_RETURN_IF_ERROR(schedule_.fault);
  LORA_ASSIGN_OR_RETURN(ir::Program lowered,
                        transforms::Lower(schedule_.program, space_->options.target));
  const bool generated = ir::GeneratesMainGemm(space_->problem, lowered);
  if (generated != (space_->main != MainGemm::kLibrary)) {
    return Refusal("this tree is not for plans in which ", generated ? "a kernel" : "the library",
                   " computes `", space_->problem.main_order, "`");
  }
  LORA_ASSIGN_OR_RETURN(const std::string text, emitter::EmitCandidate(lowered));
  lowered_ = std::make_shared<const ir::Program>(std::move(lowered));
  return HashOf(text);
}

}  // namespace lora::mcts
