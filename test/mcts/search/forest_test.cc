#include <algorithm>
#include <set>

#include "test/mcts/search/fake_evaluator.h"

namespace lora::mcts {
namespace {

TEST(ForestTest, SharesTrialsByWeightAndSeedsTheLighterTree) {
  const Landscape landscape(1);
  FakeEvaluator evaluator;
  Forest forest(evaluator, evaluator.clock, {.trials = 400});
  forest.Add(TreeOn(landscape, 0), {.weight = 30});
  forest.Add(TreeOn(landscape, 1), {.weight = 1});
  forest.Add(TreeOn(landscape, 2), {.weight = 10, .family = 1});
  Grow(forest);
  const std::vector<int>& trees = evaluator.trees;
  EXPECT_NEAR(std::ranges::count(trees, 0), 290, 30);
  EXPECT_NEAR(std::ranges::count(trees, 1), 10, 3);

  // The lightest began where its relative had got to.
  const auto first = std::ranges::find(trees, 1) - trees.begin();
  EXPECT_LT(std::ranges::find(evaluator.keys, evaluator.keys[first]) - evaluator.keys.begin(),
            first);
  EXPECT_GT(evaluator.values[first], evaluator.values[0]);
}

TEST(ForestTest, ATreeThatIsGainingGetsMoreThanOneThatBeganAtItsBest) {
  const Landscape landscape(1);
  Tree at_best = TreeOn(landscape);
  at_best.Suggest(BestPathOf(landscape));
  FakeEvaluator evaluator;
  Forest forest(evaluator, evaluator.clock, {.trials = 80});
  forest.Add(std::move(at_best), {.weight = 10});
  forest.Add(TreeOn(landscape, 1, /*use_priors=*/false), {.weight = 10, .family = 1});
  Grow(forest);
  EXPECT_GT(std::ranges::count(evaluator.trees, 1), 50);
}

// The base has the first decisions of the landscape, and the best answers to the rest.
class FirstDecisions final : public State {
 public:
  static constexpr int kCount = 10;

  FirstDecisions(const Landscape& landscape, std::vector<int> choices)
      : landscape_(landscape), choices_(std::move(choices)) {}

  Decision Next() const override {
    Decision decision = SyntheticState(landscape_, choices_).Next();
    for (Choice& choice : decision.choices) {
      std::vector<int> next = choices_;
      next.push_back(std::stoi(choice.label));
      choice.next = std::make_unique<FirstDecisions>(landscape_, next);
      if (next.size() < kCount) continue;
      next.insert(next.end(), landscape_.best().begin() + kCount, landscape_.best().end());
      choice.next = std::make_unique<SyntheticState>(landscape_, next);
    }
    return decision;
  }
  absl::StatusOr<std::string> Finish() override { return absl::InternalError("not finished"); }

 private:
  const Landscape& landscape_;
  std::vector<int> choices_;
};

TEST(ForestTest, ATreeTakesItsBasesAnswersAndTunesTheOtherDecisions) {
  const Landscape landscape(1);
  FakeEvaluator evaluator;
  Forest forest(evaluator, evaluator.clock, {});
  forest.Add({std::make_unique<FirstDecisions>(landscape, std::vector<int>()), {}}, {.weight = 2});
  forest.Add(TreeOn(landscape, 1), {.family = 1, .base = 0});
  for (int i = FirstDecisions::kCount; i < Landscape::kDecisions; ++i)
    evaluator.shares[1][std::to_string(i)] = 1.0 / (Landscape::kDecisions - FirstDecisions::kCount);
  Grow(forest);

  std::set<std::string> of_base;
  int trials = 0;
  int inherited = 0;
  for (size_t i = 0; i < evaluator.keys.size(); ++i) {
    const std::string answers = evaluator.keys[i].substr(0, FirstDecisions::kCount);
    if (evaluator.trees[i] == 0) {
      of_base.insert(answers);
    } else {
      ++trials;
      inherited += of_base.contains(answers) ? 1 : 0;
    }
  }
  EXPECT_GT(inherited, 0.75 * trials);
  EXPECT_GT(forest.tree(1).best_value(), 0.9 * forest.tree(0).best_value());
}

TEST(ForestTest, ATreeThatHasStoppedStillFollowsItsBase) {
  const Landscape landscape(1);
  FakeEvaluator evaluator;
  Forest forest(evaluator, evaluator.clock, {});
  forest.Add(TreeOn(landscape, 0), {.weight = 3});
  forest.Add(TreeOn(landscape, 1), {.weight = 0.1, .family = 1, .base = 0});
  Grow(forest);
  EXPECT_GT(forest.tree(1).best_value(), 0.99 * forest.tree(0).best_value());
}

TEST(ForestTest, AnEssentialTreeGoesFirstHoweverLight) {
  const Landscape landscape(1);
  FakeEvaluator evaluator;
  Forest forest(evaluator, evaluator.clock, {.trials = 2});
  forest.Add(TreeOn(landscape), {.weight = 10});
  forest.Add(TreeOn(landscape), {.weight = 0.01, .essential = true});
  Grow(forest);
  EXPECT_THAT(evaluator.trees, testing::ElementsAre(1, 0));
}

}  // namespace
}  // namespace lora::mcts
