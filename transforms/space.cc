#include "transforms/space.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/strip.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/amount.h"
#include "transforms/registry.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// A decision's number is its pass's position times this, plus its place's.
constexpr int kPlacesForEachPass = 1000;

constexpr char kDeclining[] = "no ";

std::vector<Place> Places(const ir::Program& program, const Pass& pass) {
  std::vector<Place> places;
  for (const ir::Step& step : program.steps) {
    if (step.fixed) continue;
    if (!pass.per_gemm) {
      places.push_back({step.name});
    } else if (step.executor == ir::Executor::kKernel) {
      for (const std::string& order : Gemms(step)) {
        places.push_back({step.name, order == Gemms(step)[0] ? "" : order});
      }
    }
  }
  return places;
}

bool Suits(const ir::Program& program, const SpaceOptions& options) {
  for (const ir::Step& step : program.steps) {
    const std::vector<std::string> orders = Gemms(step);
    if (step.executor == ir::Executor::kLibrary && !step.body[0].As<ir::Mask>() &&
        std::count(orders.begin(), orders.end(), options.generated_order) > 0) {
      return false;
    }
  }
  return std::all_of(options.cases.begin(), options.cases.end(), [&](const ir::Case& values) {
    return ir::CheckAssumptions(program, values).ok();
  });
}

// Has no choices if no move is legal.
Decision Decide(const Schedule& schedule, const Pass& pass, const Place& place, int number,
                const SpaceOptions& options) {
  Decision decision{.question = {&pass, place, pass.defaults}};
  const Offer<Move> offer =
      OfferMoves(pass, schedule.program, place, {options.target, options.cases, options.tolerance});
  for (const auto& [weight, move] : offer.choices) {
    absl::StatusOr<ir::Program> program = Apply(schedule.program, move, options.target);
    if (absl::IsInternal(program.status())) {
      decision.choices.push_back({{.move = move}, weight, {.fault = program.status()}});
    }
    if (!program.ok() || !Suits(*program, options)) continue;
    // When a move removes a step, the next place takes this one's number.
    const bool removed = program->steps.size() < schedule.program.steps.size();
    Schedule next{*std::move(program), schedule.trace, removed ? number : number + 1};
    next.trace.push_back(move);
    decision.choices.push_back({{.move = move}, weight, std::move(next)});
  }
  if (!decision.choices.empty() && offer.skip > 0) {
    decision.choices.push_back({{.declines = true, .move = decision.question},
                                offer.skip,
                                {schedule.program, schedule.trace, number + 1}});
  }

  double total = 0;
  for (const Choice& choice : decision.choices) total += choice.prior;
  for (Choice& choice : decision.choices) choice.prior /= total;
  return decision;
}

}  // namespace

std::string ToString(const Label& label) {
  return (label.declines ? kDeclining : "") + ToString(label.move);
}

double Amount(const Label& label) { return label.declines ? 0 : Amount(label.move); }

absl::StatusOr<std::vector<Label>> ParseLabels(absl::string_view text) {
  const bool declines = absl::ConsumePrefix(&text, kDeclining);
  LORA_ASSIGN_OR_RETURN(const TraceText moves, ParseTraceText(std::string(text)));
  if (moves.empty()) return Invalid("the line names no choice");
  if (declines && moves.size() > 1) return Invalid("a line that starts with `no` holds one choice");
  std::vector<Label> labels;
  for (const MoveText& each : moves) {
    LORA_ASSIGN_OR_RETURN(Move move, Resolve(each));
    for (const Parameter& parameter : move.pass->parameters) {
      if (declines && parameter.given(move.arguments)) {
        return Invalid("`no` declines a pass whatever its `", parameter.name, "`");
      }
    }
    labels.push_back({declines, std::move(move)});
  }
  return labels;
}

Decision NextDecision(const Schedule& schedule, const SpaceOptions& options) {
  int first_number = 0;
  for (const Pass* pass : Passes()) {
    int number = first_number;
    for (const Place& place : Places(schedule.program, *pass)) {
      if (number >= schedule.decisions_passed) {
        Decision decision = Decide(schedule, *pass, place, number, options);
        if (!decision.choices.empty()) return decision;
      }
      ++number;
    }
    first_number += kPlacesForEachPass;
  }
  return {};
}

}  // namespace lora::transforms
