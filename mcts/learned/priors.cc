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

void LearnedPriors::Reweigh(const ir::Problem& problem, const transforms::SpaceOptions& options,
                            transforms::Decision& decision) const {
  if (arch_ != options.target.Name() || !Covers(problem) || decision.choices.size() < 2) return;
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
