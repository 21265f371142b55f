#include "mcts/learned/priors.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "ir/status.h"
#include "mcts/learned/features.h"

namespace lora::mcts {
namespace {

constexpr int kVersion = 1;
constexpr double kGreatestCorrection = 20;  // Of the logarithm, so that no weights overflow it.

}  // namespace

absl::StatusOr<LearnedPriors> LearnedPriors::Parse(std::string_view json) {
  try {
    const nlohmann::json file = nlohmann::json::parse(json);
    if (file.at("version") != kVersion) return Invalid("the weights are not of version ", kVersion);
    LearnedPriors priors;
    file.at("arch").get_to(priors.arch_);
    file.at("ranges").get_to(priors.ranges_);
    file.at("weights").get_to(priors.weights_);
    return priors;
  } catch (const nlohmann::json::exception& error) {
    return Invalid("the file holds no weights of train_priors.py: ", error.what());
  }
}

bool LearnedPriors::Covers(const ir::Problem& problem) {
  return !problem.FollowsReference() && problem.root.orders.size() == 1 &&
         problem.free_orders.size() == 1;
}

bool LearnedPriors::HasSeen(const ir::Problem& problem,
                            const transforms::SpaceOptions& options) const {
  if (arch_ != options.target.Name() || !Covers(problem)) return false;
  const auto ranges = ranges_.find(PrecisionOf(problem));
  if (ranges == ranges_.end()) return false;
  return std::ranges::all_of(SizesOf(problem, options), [&](const auto& size) {
    const auto range = ranges->second.find(size.first);
    return range != ranges->second.end() && range->second[0] <= size.second &&
           size.second <= range->second[1];
  });
}

void LearnedPriors::Reweigh(const ir::Problem& problem, const transforms::SpaceOptions& options,
                            transforms::Decision& decision) const {
  if (decision.choices.size() < 2 || !HasSeen(problem, options)) return;
  double total = 0;
  for (transforms::Choice& choice : decision.choices) {
    const Features features = FeaturesOf(problem, options, choice);
    double correction = 0;
    for (const std::string& word : features.words) {
      const auto row = weights_.find(word);
      if (row == weights_.end()) continue;
      for (const auto& [name, weight] : row->second) {
        const auto number = features.numbers.find(name);
        if (number != features.numbers.end()) correction += weight * number->second;
      }
    }
    choice.prior *= std::exp(std::clamp(correction, -kGreatestCorrection, kGreatestCorrection));
    total += choice.prior;
  }
  for (transforms::Choice& choice : decision.choices) choice.prior /= total;
}

}  // namespace lora::mcts
