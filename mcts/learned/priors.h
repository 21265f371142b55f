// A policy and a value model that were fitted to measured searches (docs/priors.md). With sums over
// each word and each number of a choice's features:
//
//   log prior = log written prior + the sum of weights[word][number] x number
//   value     = trust x log written prior + the sum of values[word][number] x number
//
// A plan's predicted speed has the sum of its choices' values as its logarithm, but for a constant.
// A tree keeps one effect for a choice wherever it is made, and starts that from its first value.

#ifndef MCTS_LEARNED_PRIORS_H_
#define MCTS_LEARNED_PRIORS_H_

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "transforms/space.h"

namespace lora::mcts {

// The text of weights.json.
extern const char kShippedWeights[];

using Weights = std::map<std::string, std::map<std::string, double>>;  // By word and number.

class LearnedPriors {
 public:
  // With no weights, the written priors stand.
  LearnedPriors() = default;

  static absl::StatusOr<LearnedPriors> Parse(std::string_view json);
  static LearnedPriors Shipped() { return Parse(kShippedWeights).value(); }

  // Whether the problem is like those of the generator: one GEMM with a free order, and any maps.
  static bool Covers(const ir::Problem& problem);

  // Corrects the priors, and gives each choice its value less the decision's greatest.
  // Changes nothing unless the weights were fitted on this target, and to sizes around these.
  void Reweigh(const ir::Problem& problem, const transforms::SpaceOptions& options,
               transforms::Decision& decision) const;

 private:
  bool HasSeen(const ir::Problem& problem, const transforms::SpaceOptions& options) const;

  std::string arch_;
  std::map<std::string, std::map<std::string, std::array<double, 2>>> ranges_;  // By precision.
  Weights weights_;
  Weights values_;
  double trust_ = 0;
};

}  // namespace lora::mcts

#endif  // MCTS_LEARNED_PRIORS_H_
