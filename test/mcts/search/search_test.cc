#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "mcts/search/forest.h"
#include "mcts/search/tree.h"
#include "test/mcts/search/synthetic.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {
namespace {

using test::Landscape;
using test::Must;
using test::SyntheticState;

// Finishes one trial a second, in order, with values that are off by up to `noise`.
struct FakeEvaluator final : Evaluator {
  int Capacity() const override { return capacity; }

  void Submit(int64_t ticket, int tree, const Proposal& trial) override {
    queue.push_back({ticket, {test::ValueOf(*trial.state), hints, shares[tree]}});
    most_in_flight = std::max<int>(most_in_flight, queue.size());
    trees.push_back(tree);
    keys.push_back(trial.key);
    values.push_back(queue.back().feedback.value);
  }

  absl::Status Skip(int /*tree*/, const Proposal& proposal) override {
    ++skipped[proposal.kind];
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<Evaluation>> Await(absl::Duration timeout) override {
    clock.now += timeout;
    if (clock.now < next_result) return std::nullopt;
    next_result = clock.now + absl::Seconds(1);
    Evaluation evaluation = queue.front();
    queue.pop_front();
    const double truth = evaluation.feedback.value;
    evaluation.feedback.value *= 1 + noise * (2 * random.Uniform() - 1);
    winner = std::max(winner, {evaluation.feedback.value, truth});
    return evaluation;
  }

  int capacity = 4;
  double noise = 0;
  Hints hints;
  std::map<int, std::map<std::string, double>> shares;  // By tree.
  test::FakeClock clock;
  Random random{1};
  absl::Duration next_result = absl::Seconds(1);
  std::deque<Evaluation> queue;
  int most_in_flight = 0;
  std::vector<int> trees;
  std::vector<std::string> keys;
  std::vector<double> values;
  std::map<Proposal::Kind, int> skipped;
  std::pair<double, double> winner;  // As measured, and in truth.
};

Tree TreeOn(const Landscape& landscape, uint64_t seed = 0, bool use_priors = true) {
  return {std::make_unique<SyntheticState>(landscape), {seed, use_priors}};
}

Path BestPathOf(const Landscape& landscape) {
  Path path;
  for (const int choice : landscape.best()) {
    path.push_back({std::to_string(path.size()), std::to_string(choice)});
  }
  return path;
}

Stop Grow(Forest& forest) {
  while (true) {
    if (const std::optional<Stop> stop = Must(forest.Step())) return *stop;
  }
}

Stop SearchOne(Tree tree, FakeEvaluator& evaluator, const Limits& limits, double weight = 100) {
  Forest forest(evaluator, evaluator.clock, limits);
  forest.Add(std::move(tree), {.weight = weight});
  return Grow(forest);
}

// The best of `trials` programs drawn by the priors.
double SampleAtRandom(const Landscape& landscape, int trials) {
  Random random(7);
  double best = 0;
  while (trials > 0) {
    std::vector<int> choices;
    while (choices.size() < Landscape::kDecisions) {
      choices.push_back(random.Weighted(landscape.Priors(choices)));
    }
    if (landscape.IsDeadEnd(choices)) continue;
    best = std::max(best, landscape.Value(choices));
    --trials;
  }
  return best;
}

TEST(SearchTest, FindsTheKnownBestAmongTrillions) {
  constexpr int kProblems = 8;
  int found = 0;
  double mean = 0;
  for (int seed = 0; seed < kProblems; ++seed) {
    const Landscape landscape(seed);
    ASSERT_EQ(landscape.Value(landscape.best()), 1);
    FakeEvaluator evaluator;
    SearchOne(TreeOn(landscape, seed), evaluator, {.trials = 500});
    found += evaluator.winner.second == 1 ? 1 : 0;
    mean += evaluator.winner.second / kProblems;
  }
  EXPECT_GE(found, kProblems / 2);
  EXPECT_GT(mean, 0.99);  // What the rest lack is mostly a choice that is worth 0.1%.
}

TEST(SearchTest, ComesCloseInFewNoisyTrialsAndBeatsRandomSampling) {
  constexpr int kProblems = 20;
  double searched = 0;
  double sampled = 0;
  for (int seed = 0; seed < kProblems; ++seed) {
    const Landscape landscape(seed);
    FakeEvaluator evaluator;
    evaluator.noise = 0.005;
    SearchOne(TreeOn(landscape, seed), evaluator, {.trials = 120});
    searched += evaluator.winner.second / kProblems;
    sampled += SampleAtRandom(landscape, 120) / kProblems;
  }
  RecordProperty("searched", std::to_string(searched));
  RecordProperty("sampled", std::to_string(sampled));
  EXPECT_GT(searched, 0.94);
  EXPECT_GT(searched, 1.15 * sampled);
}

TEST(SearchTest, LearnsWithoutPriors) {
  const Landscape landscape(3);
  FakeEvaluator with;
  FakeEvaluator without;
  SearchOne(TreeOn(landscape), with, {.trials = 1});
  SearchOne(TreeOn(landscape, 0, /*use_priors=*/false), without, {.trials = 150});
  EXPECT_NE(with.keys[0], without.keys[0]);
  std::vector<double> first(without.values.begin(), without.values.begin() + 20);
  std::sort(first.begin(), first.end());
  EXPECT_GT(without.winner.second, 1.5 * first[10]);
}

TEST(SearchTest, TheSameSeedGivesTheSameSearch) {
  const Landscape landscape(1);
  const auto keys = [&](uint64_t seed) {
    FakeEvaluator evaluator;
    SearchOne(TreeOn(landscape, seed), evaluator, {.trials = 60});
    return evaluator.keys;
  };
  EXPECT_EQ(keys(5), keys(5));
  EXPECT_NE(keys(5), keys(6));
}

TEST(SearchTest, KeepsManyInFlightAndEvaluatesNoProgramTwice) {
  const Landscape landscape(2);
  FakeEvaluator evaluator;
  evaluator.capacity = 16;
  EXPECT_EQ(SearchOne(TreeOn(landscape), evaluator, {.trials = 300}), Stop::kTrials);
  EXPECT_EQ(evaluator.most_in_flight, 16);
  EXPECT_TRUE(evaluator.queue.empty());
  EXPECT_EQ(std::set(evaluator.keys.begin(), evaluator.keys.end()).size(), 300);
  EXPECT_GT(evaluator.skipped[Proposal::Kind::kMerged], 0);
}

TEST(SearchTest, EndsAtTheDeadlineWithTrialsInFlight) {
  const Landscape landscape(1);
  FakeEvaluator evaluator;
  const absl::Duration deadline = absl::Milliseconds(30'050);
  EXPECT_EQ(SearchOne(TreeOn(landscape), evaluator, {.deadline = deadline}), Stop::kDeadline);
  EXPECT_EQ(evaluator.clock.now, deadline);
  EXPECT_FALSE(evaluator.queue.empty());
}

TEST(SearchTest, StopsWhenItStopsGaining) {
  const Landscape landscape(1);
  FakeEvaluator evaluator;
  EXPECT_EQ(SearchOne(TreeOn(landscape), evaluator, {}, /*weight=*/0.5), Stop::kNoGain);
  EXPECT_THAT(evaluator.keys.size(), testing::AllOf(testing::Gt(30), testing::Le(90)));
}

TEST(SearchTest, ExhaustsASmallSpace) {
  const Landscape landscape(4);
  const std::vector<int> start(landscape.best().begin(), landscape.best().end() - 3);
  FakeEvaluator evaluator;
  EXPECT_EQ(SearchOne({std::make_unique<SyntheticState>(landscape, start), {}}, evaluator, {}),
            Stop::kNoGain);
  EXPECT_EQ(evaluator.keys.size(), 3 * 2 * 4);
  EXPECT_EQ(evaluator.winner.second, 1);
}

TEST(SearchTest, GivesUpWhereEveryLineIsADeadEnd) {
  const Landscape landscape(4);
  std::vector<int> start(landscape.best().begin(), landscape.best().begin() + 14);
  start[1] = (start[1] + 1) % 15;
  start[13] = (start[13] + 2) % 4;
  FakeEvaluator evaluator;
  EXPECT_EQ(SearchOne({std::make_unique<SyntheticState>(landscape, start), {}}, evaluator, {}),
            Stop::kNoGain);
  EXPECT_TRUE(evaluator.keys.empty());
  EXPECT_GT(evaluator.skipped[Proposal::Kind::kDeadEnd], 0);
}

// Twelve decisions of two choices. The first has a likely one, below which nothing can be finished.
struct Trap final : State {
  explicit Trap(std::string taken = "") : path(std::move(taken)) {}

  Decision Next() const override {
    Decision decision{.name = std::to_string(path.size())};
    if (path.size() == 12) return decision;
    const double first = path.empty() ? 0.99 : 0.5;
    decision.choices.push_back({"a", first, std::make_unique<Trap>(path + "a")});
    decision.choices.push_back({"b", 1 - first, std::make_unique<Trap>(path + "b")});
    return decision;
  }

  absl::StatusOr<std::string> Finish() override {
    if (path[0] == 'a') return absl::FailedPreconditionError("doomed");
    return path;
  }

  std::string path;
};

TEST(SearchTest, SoonLeavesALikelyChoiceThatHasOnlyDeadEnds) {
  Tree tree(std::make_unique<Trap>(), {});
  int dead_ends = 0;
  while (tree.Propose().kind == Proposal::Kind::kDeadEnd) ++dead_ends;
  EXPECT_GT(dead_ends, 0);
  EXPECT_LT(dead_ends, 30);
}

TEST(SearchTest, FollowsASuggestionOnce) {
  const Landscape landscape(5);
  const Path path = BestPathOf(landscape);
  Tree tree = TreeOn(landscape);
  tree.Suggest(path);
  tree.Suggest(path);
  const Proposal first = tree.Propose();
  EXPECT_EQ(first.path, path);
  tree.Report(first.leaf, {1});
  EXPECT_EQ(tree.BestPath(), path);
  EXPECT_NE(tree.Propose().path, path);
}

TEST(SearchTest, QuestionsHintedDecisionsMoreOften) {
  const auto answers_tried = [](const Hints& hints) {
    size_t count = 0;
    for (int seed = 0; seed < 20; ++seed) {
      const Landscape landscape(seed);
      FakeEvaluator evaluator;
      evaluator.hints = hints;
      SearchOne(TreeOn(landscape, seed), evaluator, {.trials = 20});
      std::set<char> answers;
      for (const std::string& key : evaluator.keys) answers.insert(key[6]);
      count += answers.size();
    }
    return count;
  };
  EXPECT_GT(answers_tried({{"6", {.more = 1, .less = 1}}}), 1.2 * answers_tried({}));
}

TEST(SearchTest, FollowsAHintOnlyInItsDirection) {
  const auto sum_of_answers = [](const Hint& hint) {
    int sum = 0;
    for (int seed = 0; seed < 20; ++seed) {
      const Landscape landscape(seed);
      FakeEvaluator evaluator;
      evaluator.hints = {{"6", hint}};
      SearchOne(TreeOn(landscape, seed), evaluator, {.trials = 20});
      for (const std::string& key : evaluator.keys) sum += key[6];
    }
    return sum;
  };
  EXPECT_GT(sum_of_answers({.more = 1}), sum_of_answers({.less = 1}));
}

// The mean of the best values that so many trials find, over several plans of six kernels.
double SearchKernels(int trials, bool with_shares) {
  constexpr int kProblems = 40;
  double mean = 0;
  for (int seed = 0; seed < kProblems; ++seed) {
    const test::Kernels kernels(seed);
    Tree tree(std::make_unique<test::KernelsState>(kernels), {.seed = uint64_t(seed)});
    std::deque<Proposal> flights;
    for (int trial = 0; trial < trials; ++trial) {
      while (flights.size() < 4) flights.push_back(tree.Propose());
      Feedback feedback = kernels.Measure(flights.front().key);
      if (!with_shares) feedback.shares.clear();
      tree.Report(flights.front().leaf, feedback);
      flights.pop_front();
    }
    mean += tree.best_value() / kProblems;
  }
  return mean;
}

TEST(SearchTest, EachKernelsOwnTimeSpeedsTheSearchOfAPlan) {
  const double with = SearchKernels(20, true);
  const double without = SearchKernels(20, false);
  RecordProperty("with", std::to_string(with));
  RecordProperty("without", std::to_string(without));
  EXPECT_GT(with, without + 0.01);
}

class StrategyTest : public testing::TestWithParam<SearchOptions> {};

TEST_P(StrategyTest, ReachesEachProgramOfASmallSpaceOnce) {
  const Landscape landscape(4);
  const std::vector<int> start(landscape.best().begin(), landscape.best().end() - 5);
  FakeEvaluator evaluator;
  SearchOne({std::make_unique<SyntheticState>(landscape, start), GetParam()}, evaluator, {});
  EXPECT_EQ(evaluator.keys.size(), 5 * 2 * 3 * 2 * 4);
  EXPECT_EQ(std::set(evaluator.keys.begin(), evaluator.keys.end()).size(), evaluator.keys.size());
}

TEST_P(StrategyTest, BeatsSamplingUnlessItIsSampling) {
  double searched = 0;
  double sampled = 0;
  for (int seed = 0; seed < 6; ++seed) {
    const Landscape landscape(seed);
    FakeEvaluator evaluator;
    SearchOne({std::make_unique<SyntheticState>(landscape), GetParam()}, evaluator,
              {.trials = 250});
    searched += evaluator.winner.second;
    sampled += SampleAtRandom(landscape, 250);
  }
  EXPECT_EQ(searched > 1.1 * sampled, GetParam().strategy != Strategy::kRandom)
      << searched / sampled;
}

INSTANTIATE_TEST_SUITE_P(Each, StrategyTest,
                         testing::Values(SearchOptions{}, SearchOptions{.backup = Backup::kMean},
                                         SearchOptions{.strategy = Strategy::kRandom},
                                         SearchOptions{.strategy = Strategy::kGreedy},
                                         SearchOptions{.strategy = Strategy::kBeam}),
                         [](const auto& info) { return std::to_string(info.index); });

TEST(WarmStartTest, BeginsNearTheBestButTakesNoValueOver) {
  const Landscape landscape(2);
  Tree earlier = TreeOn(landscape);
  std::vector<Example> examples;
  while (examples.size() < 150) {
    const Proposal proposal = earlier.Propose();
    if (proposal.kind != Proposal::Kind::kTrial) continue;
    examples.push_back({proposal.path, test::ValueOf(*proposal.state)});
    earlier.Report(proposal.leaf, {examples.back().value});
  }
  Tree warm = TreeOn(landscape, 1);
  warm.WarmStart(FitValueModel(examples));
  EXPECT_EQ(warm.best_value(), 0);

  FakeEvaluator with;
  FakeEvaluator without;
  SearchOne(std::move(warm), with, {.trials = 4});
  SearchOne(TreeOn(landscape, 1), without, {.trials = 20});
  EXPECT_GT(with.winner.second, 0.97 * earlier.best_value());
  EXPECT_GT(with.winner.second, without.winner.second);
}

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
