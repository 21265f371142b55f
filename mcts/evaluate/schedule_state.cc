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

constexpr double kUnofferedPrior = 0.1;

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

bool IsSplit(const transforms::Trace& trace) {
  return absl::c_any_of(trace, [](const transforms::Move& move) {
    return move.pass == &kSplitPrecisionPass || move.pass == &transforms::kMoveSumPass;
  });
}

transforms::Tolerance ToleranceOf(const ir::Problem& problem) {
  return {problem.rtol, problem.atol, !problem.FollowsReference()};
}

bool ScheduleState::Space::LeadsToSplit(const transforms::Schedule& schedule) const {
  // A pass's fault has to be reported, whatever the tree.
  if (IsSplit(schedule.trace) || !schedule.fault.ok()) return true;
  const auto [known, is_new] =
      leads_to_split.try_emplace({ToString(schedule.trace), schedule.decisions_passed});
  if (is_new) {
    const transforms::Decision decision = transforms::NextDecision(schedule, options);
    const bool too_late = !transforms::IsInPrefix(schedule, options) &&
                          transforms::Precedes(&kSplitPrecisionPass, decision.question.pass);
    known->second =
        !too_late && absl::c_any_of(decision.choices, [&](const transforms::Choice& choice) {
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
  if (std::erase_if(choices, [](const auto& choice) { return IsSplit(choice.next.trace); }) > 0 &&
      choices.size() == 1) {
    return NextDecision(choices[0].next);
  }
  if (main == MainGemm::kLibrary) KeepThoseNearestTheLibrary(problem, choices);
  return decision;
}

ScheduleState::ScheduleState(const ir::Problem& problem, const ir::Target& target,
                             std::vector<ir::Case> cases, MainGemm main, Subspace subspace,
                             transforms::Trace prefix, LearnedPriors priors)
    : schedule_{.program = problem.root} {
  const std::string generated_order = main == MainGemm::kLibrary ? "" : problem.main_order;
  space_ = std::make_shared<Space>(
      Space{problem,
            {target, std::move(cases), generated_order, ToleranceOf(problem), std::move(prefix)},
            main,
            std::move(subspace),
            std::move(priors)});
}

ScheduleState::ScheduleState(std::shared_ptr<const Space> space, transforms::Schedule schedule)
    : space_(std::move(space)), schedule_(std::move(schedule)) {}

bool ScheduleState::TakesPrefix() const {
  const absl::StatusOr<transforms::Schedule> start = Start(schedule_.program, space_->options);
  if (!start.ok()) return false;
  if (space_->main == MainGemm::kSplit) return space_->LeadsToSplit(*start);
  if (IsSplit(start->trace)) return false;
  return space_->main != MainGemm::kLibrary || LibraryStanding(space_->problem, start->program) > 0;
}

transforms::Decision ScheduleState::Offered(const transforms::Schedule& schedule) const {
  transforms::Decision offered = space_->NextDecision(schedule);
  space_->priors.Reweigh(space_->problem, space_->options, offered);
  Narrow(space_->subspace, offered.choices);
  return offered;
}

absl::StatusOr<transforms::Schedule> ScheduleState::Unoffered(const transforms::Schedule& schedule,
                                                              const transforms::Move& move) const {
  if (!move.pass->preserves_bits) {
    return Refusal(ToString(move), ": it changes the rounding, and so is made only where offered");
  }
  if (!space_->subspace.empty()) return Refusal(ToString(move), ": it is not in the subspace");
  LORA_ASSIGN_OR_RETURN(transforms::Schedule next, After(schedule, move, space_->options));
  if (space_->main != MainGemm::kSplit || space_->LeadsToSplit(next)) return next;
  return Refusal(ToString(move), ": it rules out this tree's split");
}

std::optional<Choice> ScheduleState::Force(const Answer& answer) const {
  const absl::StatusOr<transforms::Trace> moves = transforms::ParseTrace(answer.label);
  if (!moves.ok() || moves->size() != 1) return std::nullopt;
  absl::StatusOr<transforms::Schedule> next = Unoffered(schedule_, moves->front());
  if (!next.ok()) return std::nullopt;
  return Choice{answer.label, kUnofferedPrior,
                std::unique_ptr<State>(new ScheduleState(space_, *std::move(next))),
                Amount(transforms::Label{.move = moves->front()})};
}

Decision ScheduleState::Next() const {
  transforms::Decision offered = Offered(schedule_);
  if (offered.choices.empty()) return {};
  double total = 0;
  for (const transforms::Choice& choice : offered.choices) total += choice.prior;

  Decision decision{.name = ToString(offered.question)};
  const auto keeps_steps = [&](const transforms::Choice& choice) {
    return choice.next.program.steps.size() == schedule_.program.steps.size();
  };
  if (offered.question.pass->phase != transforms::Phase::kAlgebra &&
      absl::c_all_of(offered.choices, keeps_steps)) {
    decision.kernel = offered.question.place.step;
  }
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
