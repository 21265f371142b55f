// All that the tree search knows of a problem: states, and the decisions that lead between them.

#ifndef MCTS_SEARCH_STATE_H_
#define MCTS_SEARCH_STATE_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lora::mcts {

class State;

struct Choice {
  std::string label;  // Equal for equal choices in any state.
  double prior = 0;   // The priors of a decision sum to 1.
  std::unique_ptr<State> next;
};

struct Decision {
  std::string name;  // Equal for the same question in any state.
  std::vector<Choice> choices;
};

class State {
 public:
  virtual ~State() = default;

  // The same decision at every call. It has no choices when the state is finished.
  virtual Decision Next() const = 0;
  // Readies a finished state for evaluation, and returns a key that equal programs share. An error
  // is a dead end.
  virtual absl::StatusOr<std::string> Finish() = 0;
};

struct Answer {
  std::string decision;
  std::string label;

  bool operator==(const Answer&) const = default;
};

// The choices that lead from a root to a finished state.
using Path = std::vector<Answer>;

// How strongly, from 0 to 1, a trial suggests the label `other` in place of one of its answers.
using Hints = std::function<double(const Answer& taken, const std::string& other)>;

// What a trial says of a finished state.
struct Feedback {
  double value = 0;  // Greater is better, and 0 or less is a failure.
  Hints hints;       // May be null.
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_STATE_H_
