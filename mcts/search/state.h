// All that the tree search knows of a problem: states, and the decisions that lead between them.

#ifndef MCTS_SEARCH_STATE_H_
#define MCTS_SEARCH_STATE_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lora::mcts {

class State;

struct Choice {
  std::string label;  // Equal for equal choices in any state, and distinct within one.
  double prior = 0;   // The priors of a decision sum to 1.
  std::unique_ptr<State> next;
  double amount = 0;  // Orders the choices of a decision from less to more, for hints.
  // The predicted logarithm of a state's value with this choice, over that with the best one.
  std::optional<double> value;
};

struct Decision {
  std::string name;  // Equal for the same question in any state.
  std::vector<Choice> choices;
  std::string kernel;  // The one whose time it decides. Empty if it shapes the whole plan.
};

struct Answer {
  std::string decision;
  std::string label;

  bool operator==(const Answer&) const = default;
};

class State {
 public:
  virtual ~State() = default;

  // The same decision at every call. It has no choices when the state is finished.
  virtual Decision Next() const = 0;
  // A choice that `Next` does not offer, if it is legal here. It may be of another decision.
  virtual std::optional<Choice> Force(const Answer& /*answer*/) const { return std::nullopt; }
  // Readies a finished state for evaluation, and returns a key that equal programs share. An error
  // is a dead end.
  virtual absl::StatusOr<std::string> Finish() = 0;
};

// The choices that lead from a root to a finished state.
using Path = std::vector<Answer>;

// How strongly, from 0 to 1, a trial suggests a choice of a greater amount, and one of a lesser.
struct Hint {
  double more = 0;
  double less = 0;
};
using Hints = std::map<std::string, Hint>;  // By decision.

// What a trial says of a finished state.
struct Feedback {
  double value = 0;  // Greater is better, and 0 or less is a failure.
  Hints hints;
  std::map<std::string, double> shares;  // Each kernel's, of the time. Empty if unknown.
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_STATE_H_
