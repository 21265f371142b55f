#include "mcts/search/value_model.h"

#include <algorithm>

#include "mcts/search/statistics.h"

namespace lora::mcts {
namespace {

constexpr size_t kFavourites = 4;
constexpr int kLeastDistance = 3;  // In decisions. What won elsewhere may not suit here.
constexpr int kFittingSweeps = 100;

int Distance(const Path& a, const Path& b) {
  return std::ranges::count_if(
      a, [&](const Answer& each) { return std::ranges::count(b, each) == 0; });
}

}  // namespace

ValueModel FitValueModel(const std::vector<Example>& examples) {
  if (std::ranges::none_of(examples, [](const Example& each) { return each.value > 0; })) return {};
  ChoiceStatistics statistics;
  std::vector<std::vector<ChoiceId>> paths;
  for (const Example& example : examples) {
    std::vector<ChoiceId>& path = paths.emplace_back();
    for (const Answer& answer : example.path) path.push_back(statistics.Intern(answer));
    statistics.Record(path, {example.value});
  }
  statistics.Fit(kFittingSweeps);

  ValueModel model;
  for (ChoiceId choice = 0; choice < statistics.size(); ++choice) {
    model.effects.emplace_back(statistics.answer(choice), statistics.Effect(choice));
  }
  // The model misses how choices interact, and one measurement may be luck, so both have a say.
  std::vector<std::pair<double, size_t>> ranking;
  for (size_t i = 0; i < examples.size(); ++i) {
    double loss = Shortfall(examples[i].value, 1);
    for (const ChoiceId choice : paths[i]) loss -= statistics.Effect(choice);
    if (examples[i].value > 0) ranking.emplace_back(loss, i);
  }
  std::ranges::sort(ranking);
  model.favourites.emplace_back();  // An empty path leaves every choice to the effects and priors.
  for (const auto& [loss, i] : ranking) {
    if (model.favourites.size() == kFavourites) break;
    const Path& path = examples[i].path;
    const auto is_near = [&](const Path& other) { return Distance(path, other) < kLeastDistance; };
    if (model.favourites.size() == 1 || std::ranges::none_of(model.favourites, is_near))
      model.favourites.push_back(path);
  }
  return model;
}

}  // namespace lora::mcts
