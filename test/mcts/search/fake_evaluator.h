// Grows trees on the synthetic problem, with a simulated clock.

#ifndef TEST_MCTS_SEARCH_FAKE_EVALUATOR_H_
#define TEST_MCTS_SEARCH_FAKE_EVALUATOR_H_

#include <algorithm>
#include <deque>
#include <map>

#include "mcts/search/forest.h"
#include "test/mcts/search/synthetic.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {

using test::Landscape;
using test::Must;
using test::SyntheticState;

// Finishes one trial a second, in order, with values that are off by up to `noise`.
struct FakeEvaluator final : Evaluator {
  int Capacity() const override { return capacity; }

  void Submit(int tree, const Proposal& trial) override {
    queue.push_back({tree, trial, {test::ValueOf(*trial.state), hints, shares[tree]}});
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

inline Tree TreeOn(const Landscape& landscape, uint64_t seed = 0, bool use_priors = true) {
  return {std::make_unique<SyntheticState>(landscape), {seed, use_priors}};
}

inline Path BestPathOf(const Landscape& landscape) {
  Path path;
  for (const int choice : landscape.best()) {
    path.push_back({std::to_string(path.size()), std::to_string(choice)});
  }
  return path;
}

inline Stop Grow(Forest& forest) {
  while (true) {
    if (const std::optional<Stop> stop = Must(forest.Step())) return *stop;
  }
}

}  // namespace lora::mcts

#endif  // TEST_MCTS_SEARCH_FAKE_EVALUATOR_H_
