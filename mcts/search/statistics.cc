#include "mcts/search/statistics.h"

#include <algorithm>

namespace lora::mcts {
namespace {

constexpr double kGreatestShortfall = 0.5;
constexpr double kHalfWeightShortfall = 0.2;  // A trial this far behind the best counts half.
constexpr double kRidge = 0.06;
constexpr double kUnknownGain = -0.03;  // Most changes to a good path make it worse.

constexpr size_t kFavourites = 4;
constexpr int kLeastDistance = 3;  // In decisions. What won elsewhere may not suit here.
constexpr int kFittingSweeps = 100;

int Distance(const Path& a, const Path& b) {
  return std::ranges::count_if(
      a, [&](const Answer& each) { return std::ranges::count(b, each) == 0; });
}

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

void ChoiceStatistics::Expect(ChoiceId choice, double effect) {
  Entry& entry = choices_[choice];
  if (!entry.expected && entry.observations.empty()) entry.expected = entry.effect = effect;
}

void ChoiceStatistics::Record(const std::vector<ChoiceId>& path, const Feedback& feedback) {
  const auto add = [&](const std::vector<ChoiceId>& causes, double time, const std::string& kernel,
                       const std::vector<ChoiceId>& shape) {
    for (const ChoiceId choice : causes)
      choices_[choice].observations.push_back(observations_.size());
    const auto [series, is_new] = series_.try_emplace({kernel, shape}, series_.size());
    double& least = is_new ? least_times_.emplace_back(time) : least_times_[series->second];
    least = std::min(least, time);
    observations_.push_back({time, series->second});
  };
  add(path, feedback.value > 0 ? 1 / feedback.value : INFINITY, "", {});
  if (feedback.value <= 0 || feedback.shares.size() < 2) return;
  std::map<std::string, std::vector<ChoiceId>> by_kernel;
  for (const ChoiceId choice : path) by_kernel[kernel(choice)].push_back(choice);
  for (const auto& [kernel, share] : feedback.shares)
    add(by_kernel[kernel], share / feedback.value, kernel, by_kernel[""]);
}

double ChoiceStatistics::Gain(ChoiceId choice, ChoiceId usual) const {
  const bool known = !choices_[choice].observations.empty() || choices_[choice].expected;
  return known ? Effect(choice) - Effect(usual) : kUnknownGain;
}

// Coordinate descent on the weighted squared error.
void ChoiceStatistics::Fit(int sweeps) {
  const double best = least_times_.front();
  std::vector<double> residuals;
  std::vector<double> weights;
  for (const auto& [time, series] : observations_) {
    // What the best plan would lose if this were its only difference.
    const double shortfall =
        Shortfall(std::isinf(time) ? 0 : best, best + time - least_times_[series]);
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

Experience Distil(const std::vector<Example>& examples) {
  if (std::ranges::none_of(examples, [](const Example& each) { return each.value > 0; })) return {};
  ChoiceStatistics statistics;
  std::vector<std::vector<ChoiceId>> paths;
  for (const Example& example : examples) {
    std::vector<ChoiceId>& path = paths.emplace_back();
    for (const Answer& answer : example.path) path.push_back(statistics.Intern(answer));
    statistics.Record(path, {example.value});
  }
  statistics.Fit(kFittingSweeps);

  Experience experience;
  for (ChoiceId choice = 0; choice < statistics.size(); ++choice) {
    experience.effects.emplace_back(statistics.answer(choice), statistics.Effect(choice));
  }
  // The model misses how choices interact, and one measurement may be luck, so both have a say.
  std::vector<std::pair<double, size_t>> ranking;
  for (size_t i = 0; i < examples.size(); ++i) {
    double loss = Shortfall(examples[i].value, 1);
    for (const ChoiceId choice : paths[i]) loss -= statistics.Effect(choice);
    if (examples[i].value > 0) ranking.emplace_back(loss, i);
  }
  std::ranges::sort(ranking);
  // An empty path leaves every choice to the effects and priors.
  experience.favourites.emplace_back();
  for (const auto& [loss, i] : ranking) {
    if (experience.favourites.size() == kFavourites) break;
    const Path& path = examples[i].path;
    const auto is_near = [&](const Path& other) { return Distance(path, other) < kLeastDistance; };
    if (experience.favourites.size() == 1 || std::ranges::none_of(experience.favourites, is_near))
      experience.favourites.push_back(path);
  }
  return experience;
}

}  // namespace lora::mcts
