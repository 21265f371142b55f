// What earlier searches teach a new one: the regression of `ChoiceStatistics`, fitted to their
// paths.

#ifndef MCTS_SEARCH_VALUE_MODEL_H_
#define MCTS_SEARCH_VALUE_MODEL_H_

#include <utility>
#include <vector>

#include "mcts/search/state.h"

namespace lora::mcts {

struct Example {
  Path path;
  // As a share of the best value of its own search, so that other sizes and GPUs compare. 0 for a
  // failure.
  double value = 0;
};

struct ValueModel {
  std::vector<std::pair<Answer, double>> effects;  // On the logarithm of the value.
  std::vector<Path> favourites;                    // The few to try first, in that order.
};

// Empty if no example passed.
ValueModel FitValueModel(const std::vector<Example>& examples);

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_VALUE_MODEL_H_
