#include "transforms/space.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/walk.h"
#include "transforms/precision/range_guard.h"
#include "transforms/registry.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// A decision's number is its pass's position times this, plus its place's.
constexpr int kPlacesForEachPass = 1000;

std::vector<Place> Places(const ir::Program& program, const Pass& pass) {
  std::vector<Place> places;
  for (const ir::Step& step : program.steps) {
    if (IsRangeGuard(program, step)) continue;
    if (!pass.per_product) {
      places.push_back({step.name});
    } else if (step.executor == ir::Executor::kKernel) {
      for (const std::string& order : Products(step)) {
        places.push_back({step.name, order == Products(step)[0] ? "" : order});
      }
    }
  }
  return places;
}

Move MakeMove(const Pass& pass, const Place& place, const Arguments& arguments) {
  Move move{pass.name, place.step};
  if (!place.product.empty()) move.arguments.emplace_back("product", place.product);
  for (const Parameter& parameter : pass.parameters) {
    const auto value = arguments.find(parameter.name);
    if (value == arguments.end()) continue;
    move.arguments.emplace_back(parameter.name, parameter.words.empty()
                                                    ? absl::StrCat(value->second)
                                                    : parameter.words[value->second]);
  }
  return move;
}

bool Suits(const ir::Program& program, const SpaceOptions& options) {
  for (const ir::Step& step : program.steps) {
    const std::vector<std::string> orders = Products(step);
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
  Decision decision{ToString(MakeMove(pass, place, {}))};
  const Offer offer =
      pass.offer(schedule.program, place, {options.target, options.cases, options.tolerance});
  for (const Offer::Option& option : offer.options) {
    const Move move = MakeMove(pass, place, option.arguments);
    absl::StatusOr<ir::Program> program = Apply(schedule.program, move, options.target);
    if (!program.ok() || !Suits(*program, options)) continue;
    // When a move removes a step, the next place takes this one's number.
    const bool removed = program->steps.size() < schedule.program.steps.size();
    Schedule next{*std::move(program), schedule.trace, removed ? number : number + 1};
    next.trace.push_back(move);
    decision.choices.push_back({ToString(move), option.weight, std::move(next)});
  }
  if (!decision.choices.empty() && offer.skip_weight > 0) {
    decision.choices.push_back(
        {"no " + decision.name, offer.skip_weight, {schedule.program, schedule.trace, number + 1}});
  }

  double total = 0;
  for (const Choice& choice : decision.choices) total += choice.prior;
  for (Choice& choice : decision.choices) choice.prior /= total;
  return decision;
}

}  // namespace

Decision NextDecision(const Schedule& schedule, const SpaceOptions& options) {
  int first_number = 0;
  for (const Pass& pass : Passes()) {
    int number = first_number;
    for (const Place& place : Places(schedule.program, pass)) {
      if (number >= schedule.decisions_passed) {
        Decision decision = Decide(schedule, pass, place, number, options);
        if (!decision.choices.empty()) return decision;
      }
      ++number;
    }
    first_number += kPlacesForEachPass;
  }
  return {};
}

}  // namespace lora::transforms
