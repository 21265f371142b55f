#include "mcts/learned/priors.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "ir/status.h"
#include "mcts/learned/features.h"

namespace lora::mcts {
namespace {

constexpr int kVersion = 1;
// So that no prior overflows.
constexpr double kGreatestWeight = 1000;
constexpr double kGreatestScore = 20;
constexpr double kLeastWrittenPrior = 1e-30;

double Score(const Weights& weights, const Features& features) {
  double sum = 0;
  for (const std::string& word : features.words) {
    const auto row = weights.find(word);
    if (row == weights.end()) continue;
    for (const auto& [name, weight] : row->second) {
      const auto number = features.numbers.find(name);
      if (number != features.numbers.end()) sum += weight * number->second;
    }
  }
  return std::clamp(sum, -kGreatestScore, kGreatestScore);
}

absl::Status CheckBounded(const Weights& weights) {
  for (const auto& [word, row] : weights) {
    const auto is_huge = [](const auto& each) { return std::abs(each.second) > kGreatestWeight; };
    if (std::ranges::any_of(row, is_huge))
      return Invalid("`", word, "` has a weight beyond ", kGreatestWeight);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LearnedPriors> LearnedPriors::Parse(std::string_view json) {
  try {
    const nlohmann::json file = nlohmann::json::parse(json);
    if (file.at("version") != kVersion) return Invalid("the weights are not of version ", kVersion);
    LearnedPriors priors;
    file.at("arch").get_to(priors.arch_);
    file.at("ranges").get_to(priors.ranges_);
    file.at("weights").get_to(priors.weights_);
    priors.values_ = file.value("values", Weights());
    priors.trust_ = file.value("trust", 0.0);
    LORA_RETURN_IF_ERROR(CheckBounded(priors.weights_));
    LORA_RETURN_IF_ERROR(CheckBounded(priors.values_));
    LORA_RETURN_IF_ERROR(
        Require(std::abs(priors.trust_) <= kGreatestWeight, "`trust` is beyond ", kGreatestWeight));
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
  const auto ranges = ranges_.find(PrecisionOf(options.cases.front()));
  if (ranges == ranges_.end()) return false;
  for (const ir::Case& values : options.cases) {
    for (const auto& [name, size] : SizesOf(problem, values)) {
      const auto range = ranges->second.find(name);
      // A class has an odd case, which may be one below its sizes.
      if (range == ranges->second.end() || size + 1 < range->second[0] || size > range->second[1])
        return false;
    }
  }
  return true;
}

void LearnedPriors::Reweigh(const ir::Problem& problem, const transforms::SpaceOptions& options,
                            transforms::Decision& decision) const {
  if (decision.choices.size() < 2 || !HasSeen(problem, options)) return;
  double total = 0;
  std::optional<double> greatest;
  for (transforms::Choice& choice : decision.choices) {
    const Features features = FeaturesOf(problem, options, choice);
    if (!values_.empty()) {
      choice.value =
          trust_ * std::log(std::max(choice.prior, kLeastWrittenPrior)) + Score(values_, features);
    }
    greatest = std::max(greatest, choice.value);
    total += choice.prior *= std::exp(Score(weights_, features));
  }
  for (transforms::Choice& choice : decision.choices) {
    choice.prior /= total;
    if (greatest) *choice.value -= *greatest;
  }
}

}  // namespace lora::mcts
