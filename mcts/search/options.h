// How a tree is searched.

#ifndef MCTS_SEARCH_OPTIONS_H_
#define MCTS_SEARCH_OPTIONS_H_

#include <cstdint>

namespace lora::mcts {

enum class Strategy { kMcts, kRandom, kGreedy, kBeam };

// Which of the values below a node MCTS takes for that node's.
enum class Backup { kBest, kMean };

struct SearchOptions {
  uint64_t seed = 0;
  bool use_priors = true;  // Without, all choices of a decision start out alike.
  Strategy strategy = Strategy::kMcts;
  Backup backup = Backup::kBest;

  bool operator==(const SearchOptions&) const = default;
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_OPTIONS_H_
