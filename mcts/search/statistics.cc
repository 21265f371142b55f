#include "mcts/search/statistics.h"

#include <algorithm>
#include <cmath>

namespace lora::mcts {
namespace {

constexpr double kGreatestShortfall = 0.5;
constexpr double kHalfWeightShortfall = 0.2;  // A trial this far behind the best counts half.
constexpr double kRidge = 0.06;
constexpr double kUnknownGain = -0.03;  // Most changes to a good path make it worse.
constexpr int kSweeps = 12;             // Each fit starts from the last, so a few are enough.

}  // namespace

double Shortfall(double value, double best) {
  return value > 0 ? std::min(std::log(best / value), kGreatestShortfall) : kGreatestShortfall;
}

ChoiceId ChoiceStatistics::Intern(const Answer& answer) {
  const auto [entry, is_new] = ids_.try_emplace({answer.decision, answer.label}, choices_.size());
  if (is_new) choices_.push_back({.answer = answer});
  return entry->second;
}

void ChoiceStatistics::CountTry(const std::vector<ChoiceId>& path, double weight) {
  for (const ChoiceId choice : path) {
    choices_[choice].tries += weight;
    choices_[choice].has_program |= weight >= 1;
  }
}

void ChoiceStatistics::Expect(const Answer& answer, double effect) {
  Entry& choice = choices_[Intern(answer)];
  choice.expected = choice.effect = effect;
}

void ChoiceStatistics::Observe(const std::vector<ChoiceId>& path, double value) {
  Record(path, value);
  Fit(kSweeps);
}

void ChoiceStatistics::Record(const std::vector<ChoiceId>& path, double value) {
  for (const ChoiceId choice : path) choices_[choice].observations.push_back(values_.size());
  values_.push_back(value);
}

double ChoiceStatistics::Gain(ChoiceId choice, ChoiceId usual) const {
  const bool known = !choices_[choice].observations.empty() || choices_[choice].expected;
  return known ? Effect(choice) - Effect(usual) : kUnknownGain;
}

// Coordinate descent on the weighted squared error.
void ChoiceStatistics::Fit(int sweeps) {
  const double best = *std::max_element(values_.begin(), values_.end());
  std::vector<double> residuals;
  std::vector<double> weights;
  for (const double value : values_) {
    const double shortfall = Shortfall(value, best);
    residuals.push_back(-shortfall);
    weights.push_back(1 / (1 + std::pow(shortfall / kHalfWeightShortfall, 2)));
  }
  for (const Entry& choice : choices_) {
    for (const int i : choice.observations) residuals[i] -= choice.effect;
  }
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    for (Entry& choice : choices_) {
      double pull = kRidge * (choice.expected.value_or(0) - choice.effect);
      double mass = kRidge;
      for (const int i : choice.observations) {
        pull += weights[i] * residuals[i];
        mass += weights[i];
      }
      const double step = pull / mass;
      choice.effect += step;
      for (const int i : choice.observations) residuals[i] -= step;
    }
  }
}

}  // namespace lora::mcts
