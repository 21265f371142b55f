#include "mcts/evaluate/schedule_state.h"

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

}  // namespace

bool IsSplit(const transforms::Trace& trace) {
  return absl::c_any_of(trace, [](const transforms::Move& move) {
    return move.pass == &kSplitPrecisionPass || move.pass == &transforms::kMoveSumPass;
  });
}

transforms::Tolerance ToleranceOf(const ir::Problem& problem) {
  return {problem.rtol, problem.atol, !problem.FollowsReference()};
}

ScheduleState::ScheduleState(const ir::Problem& problem, const ir::Target& target,
                             std::vector<ir::Case> cases, MainGemm main,
                             const SpaceSettings& settings)
    : schedule_{.program = problem.root} {
  const std::string order = main == MainGemm::kLibrary ? "" : problem.main_order;
  const transforms::SpaceOptions options{target, std::move(cases), order, ToleranceOf(problem),
                                         settings.prefix};
  space_ = std::make_shared<Space>(Space{problem, options, main, settings});
}

bool ScheduleState::LeadsToSplit(const transforms::Schedule& schedule) const {
  // A pass's fault has to be reported, whatever the tree.
  if (IsSplit(schedule.trace) || !schedule.fault.ok()) return true;
  const auto [known, is_new] =
      space_->leads_to_split.try_emplace({ToString(schedule.trace), schedule.decisions_passed});
  if (is_new) {
    const transforms::Decision decision = transforms::NextDecision(schedule, options());
    const bool too_late = !transforms::IsInPrefix(schedule, options()) &&
                          transforms::Precedes(&kSplitPrecisionPass, decision.question.pass);
    known->second = !too_late && absl::c_any_of(decision.choices, [&](const auto& choice) {
      return LeadsToSplit(choice.next);
    });
  }
  return known->second;
}

bool ScheduleState::TakesPrefix() const {
  const absl::StatusOr<transforms::Schedule> start = Start(schedule_.program, space_->options);
  if (!start.ok()) return false;
  if (space_->main == MainGemm::kSplit) return LeadsToSplit(*start);
  if (IsSplit(start->trace)) return false;
  return space_->main != MainGemm::kLibrary || LibraryStanding(space_->problem, start->program) > 0;
}

transforms::Decision ScheduleState::Offered(const transforms::Schedule& schedule) const {
  transforms::Decision decision = transforms::NextDecision(schedule, options());
  std::vector<transforms::Choice>& choices = decision.choices;
  const auto is_another_trees = [&](const transforms::Choice& choice) {
    return space_->main == MainGemm::kSplit ? !LeadsToSplit(choice.next)
                                            : IsSplit(choice.next.trace);
  };
  // Declining to split is left out of the path, which then can guide a tree of split plans.
  if (std::erase_if(choices, is_another_trees) > 0 && space_->main != MainGemm::kSplit &&
      choices.size() == 1) {
    return Offered(choices[0].next);
  }
  if (space_->main == MainGemm::kLibrary) {
    const auto standing = [&](auto& each) {
      return LibraryStanding(space_->problem, each.next.program);
    };
    int nearest = 0;
    for (const transforms::Choice& choice : choices) nearest = std::max(nearest, standing(choice));
    std::erase_if(choices, [&](const auto& choice) { return standing(choice) < nearest; });
  }
  space_->settings.priors.Reweigh(space_->problem, options(), decision);
  Narrow(space_->settings.subspace, choices);
  return decision;
}

absl::StatusOr<transforms::Schedule> ScheduleState::Unoffered(const transforms::Schedule& schedule,
                                                              const transforms::Move& move) const {
  if (!move.pass->preserves_bits) {
    return Refusal(ToString(move), ": it changes the rounding, and so is made only where offered");
  }
  if (!space_->settings.subspace.empty())
    return Refusal(ToString(move), ": it is not in the subspace");
  LORA_ASSIGN_OR_RETURN(transforms::Schedule next, After(schedule, move, space_->options));
  if (space_->main != MainGemm::kSplit || LeadsToSplit(next)) return next;
  return Refusal(ToString(move), ": it rules out this tree's split");
}

Choice ScheduleState::ChoiceOf(transforms::Choice choice) const {
  std::unique_ptr<State> next(new ScheduleState(space_, std::move(choice.next)));
  return {ToString(choice.label), choice.prior, std::move(next), Amount(choice.label),
          choice.value};
}

std::optional<Choice> ScheduleState::Force(const Answer& answer) const {
  const absl::StatusOr<transforms::Trace> moves = transforms::ParseTrace(answer.label);
  if (!moves.ok() || moves->size() != 1) return std::nullopt;
  absl::StatusOr<transforms::Schedule> next = Unoffered(schedule_, moves->front());
  if (!next.ok()) return std::nullopt;
  return ChoiceOf({{.move = moves->front()}, kUnofferedPrior, *std::move(next)});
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
  for (transforms::Choice& choice : offered.choices) {
    choice.prior = total > 0 ? choice.prior / total : 1.0 / offered.choices.size();
    decision.choices.push_back(ChoiceOf(std::move(choice)));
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
