#include <algorithm>
#include <deque>
#include <set>

#include "mcts/search/tree.h"
#include "test/mcts/search/fake_evaluator.h"

namespace lora::mcts {
namespace {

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

// Twelve decisions of three choices. Only "c" at the first gains, and its prior is `belief`.
struct Needle final : State {
  Needle(double belief, bool predicts, std::string taken = "")
      : belief(belief), predicts(predicts), path(std::move(taken)) {}

  Decision Next() const override {
    Decision decision{.name = std::to_string(path.size())};
    if (path.size() == 12) return decision;
    const double last = path.empty() ? belief : 0.1;
    for (const auto& [label, prior] : {std::pair("a", 0.8 - last), {"b", 0.2}, {"c", last}}) {
      const std::string next = path + label;
      decision.choices.push_back({label, prior, std::make_unique<Needle>(belief, predicts, next)});
      if (predicts && path.empty()) decision.choices.back().value = next == "c" ? 0 : -0.1;
    }
    return decision;
  }

  absl::StatusOr<std::string> Finish() override { return path; }

  double belief;
  bool predicts;
  std::string path;
};

int TrialsToFind(const Needle& root) {
  Tree tree(std::make_unique<Needle>(root), {});
  for (int trials = 1;; ++trials) {
    const Proposal trial = tree.Propose();
    if (trial.key[0] == 'c') return trials;
    tree.Report(trial.leaf, {1 - 0.01 * std::ranges::count(trial.key, 'b') -
                             0.01 * std::ranges::count(trial.key, 'c')});
  }
}

TEST(SearchTest, SoonTriesAChoiceThatItsPriorAllButRulesOut) {
  EXPECT_THAT(TrialsToFind({1e-4, /*predicts=*/false}),
              testing::AllOf(testing::Gt(10), testing::Lt(60)));
}

TEST(SearchTest, TriesWhatTheValueModelExpectsToGainRightAfterItsOpening) {
  EXPECT_LE(TrialsToFind({1e-4, /*predicts=*/true}), 5);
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

struct NamedOptions {
  std::string name;
  SearchOptions options;
};

void PrintTo(const NamedOptions& named, std::ostream* out) { *out << named.name; }

class StrategyTest : public testing::TestWithParam<NamedOptions> {};

TEST_P(StrategyTest, ReachesEachProgramOfASmallSpaceOnce) {
  const Landscape landscape(4);
  const std::vector<int> start(landscape.best().begin(), landscape.best().end() - 5);
  FakeEvaluator evaluator;
  SearchOne({std::make_unique<SyntheticState>(landscape, start), GetParam().options}, evaluator,
            {});
  EXPECT_EQ(evaluator.keys.size(), 5 * 2 * 3 * 2 * 4);
  EXPECT_EQ(std::set(evaluator.keys.begin(), evaluator.keys.end()).size(), evaluator.keys.size());
}

TEST_P(StrategyTest, BeatsSamplingUnlessItIsSampling) {
  double searched = 0;
  double sampled = 0;
  for (int seed = 0; seed < 6; ++seed) {
    const Landscape landscape(seed);
    FakeEvaluator evaluator;
    SearchOne({std::make_unique<SyntheticState>(landscape), GetParam().options}, evaluator,
              {.trials = 250});
    searched += evaluator.winner.second;
    sampled += SampleAtRandom(landscape, 250);
  }
  EXPECT_EQ(searched > 1.1 * sampled, GetParam().options.strategy != Strategy::kRandom)
      << searched / sampled;
}

INSTANTIATE_TEST_SUITE_P(Each, StrategyTest,
                         testing::Values(NamedOptions{"Mcts", {}},
                                         NamedOptions{"MeanBackup", {.backup = Backup::kMean}},
                                         NamedOptions{"Random", {.strategy = Strategy::kRandom}},
                                         NamedOptions{"Greedy", {.strategy = Strategy::kGreedy}},
                                         NamedOptions{"Beam", {.strategy = Strategy::kBeam}}),
                         testing::PrintToStringParamName());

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
  warm.WarmStart(Distil(examples));
  EXPECT_EQ(warm.best_value(), 0);

  FakeEvaluator with;
  FakeEvaluator without;
  SearchOne(std::move(warm), with, {.trials = 4});
  SearchOne(TreeOn(landscape, 1), without, {.trials = 20});
  EXPECT_GT(with.winner.second, 0.97 * earlier.best_value());
  EXPECT_GT(with.winner.second, without.winner.second);
}

}  // namespace
}  // namespace lora::mcts
