// What a tree has learnt about each choice, wherever in the tree it was made.
//
// Trials are too few for every node to learn alone. So the logarithm of a trial's value is fitted
// as a sum of one effect for each of its choices, by ridge regression. Good trials weigh most:
// choices interact, and what counts is their effect near the best. Each kernel's own time is
// fitted too, by its own choices alone, so that one trial can judge a change to each.

#ifndef MCTS_SEARCH_STATISTICS_H_
#define MCTS_SEARCH_STATISTICS_H_

#include <cmath>
#include <functional>

#include "mcts/search/state.h"

namespace lora::mcts {

using ChoiceId = int;

class ChoiceStatistics {
 public:
  ChoiceId Intern(const Answer& answer);
  int size() const { return static_cast<int>(choices_.size()); }
  const Answer& answer(ChoiceId choice) const { return choices_[choice].answer; }
  const std::string& kernel(ChoiceId choice) const { return choices_[choice].kernel; }
  void SetKernel(ChoiceId choice, const std::string& kernel) { choices_[choice].kernel = kernel; }

  // Counts a path as it is proposed, so that trials in flight spread out. A dead end weighs
  // less than 1.
  void CountTry(const std::vector<ChoiceId>& path, double weight);
  // Until observations say otherwise, the choice has this effect rather than none. What is
  // expected first stands, so a user's own runs come before a shipped model.
  void Expect(ChoiceId choice, double effect);
  void Record(const std::vector<ChoiceId>& path, const Feedback& feedback);
  void Fit(int sweeps);

  double Tries(ChoiceId choice) const { return choices_[choice].tries; }
  bool HasProgram(ChoiceId choice) const { return choices_[choice].has_program; }
  // The expected change in the logarithm of the value if `choice` replaces `usual`.
  double Gain(ChoiceId choice, ChoiceId usual) const;
  // Comparable among the choices of one decision; 0 if nothing is known.
  double Effect(ChoiceId choice) const { return choices_[choice].effect; }

 private:
  struct Entry {
    Answer answer;
    std::string kernel;
    double tries = 0;
    bool has_program = false;
    double effect = 0;
    std::optional<double> expected;
    std::vector<int> observations;
  };

  // Of a whole plan, or of one kernel. A kernel's times compare only within one shape of plan.
  struct Observation {
    double time = 0;  // The inverse of a value, and so infinite for a failure.
    int series = 0;
  };

  std::map<std::pair<std::string, std::string>, ChoiceId> ids_;
  std::vector<Entry> choices_;
  std::vector<Observation> observations_;
  std::map<std::pair<std::string, std::vector<ChoiceId>>, int> series_;  // By kernel and shape.
  std::vector<double> least_times_;  // Of each series. The first is the whole plan's.
};

// What earlier searches teach a new one: the same regression, fitted to their paths.
struct Experience {
  std::vector<std::pair<Answer, double>> effects;  // On the logarithm of the value.
  std::vector<Path> favourites;                    // The few to try first, in that order.
};

struct Example {
  Path path;
  // As a share of the best value of its own search, so that other sizes and GPUs compare. 0 for a
  // failure.
  double value = 0;
};

// Empty if no example passed.
Experience Distil(const std::vector<Example>& examples);

// NaN of no values.
template <typename Range, typename Projection = std::identity>
double GeometricMean(const Range& values, Projection projection = {}) {
  double logarithms = 0;
  for (const auto& value : values) logarithms += std::log(std::invoke(projection, value));
  return std::exp(logarithms / values.size());
}

// How far `value` falls short of `best`, as a logarithm. It is capped, since a failure or a very
// slow program says little about most of its choices.
double Shortfall(double value, double best);

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_STATISTICS_H_
