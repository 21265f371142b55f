// What the learned priors see of a choice. No feature names a step or a program, so that what was
// learnt on some programs carries over to others.

#ifndef MCTS_LEARNED_FEATURES_H_
#define MCTS_LEARNED_FEATURES_H_

#include <map>
#include <string>
#include <vector>

#include "ir/problem/problem.h"
#include "transforms/space.h"

namespace lora::mcts {

struct Features {
  // The move, such as "16-bit gemm: pipeline" and "16-bit gemm: pipeline stages=3".
  std::vector<std::string> words;
  // Of the problem, and of the move's step afterwards, on this target. All are of the order of 1.
  std::map<std::string, double> numbers;
};

// Of the one GEMM of a problem: "16-bit", "tf32" or "fp32"; and m, n and k.
std::string PrecisionOf(const ir::Case& values);
std::map<std::string, double> SizesOf(const ir::Problem& problem, const ir::Case& values);

// At the first case of `options`, which must have one.
Features FeaturesOf(const ir::Problem& problem, const transforms::SpaceOptions& options,
                    const transforms::Choice& choice);

}  // namespace lora::mcts

#endif  // MCTS_LEARNED_FEATURES_H_
