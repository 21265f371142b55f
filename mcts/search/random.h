// Seeded draws that are the same with every standard library, which <random>'s distributions and
// abseil's are not.

#ifndef MCTS_SEARCH_RANDOM_H_
#define MCTS_SEARCH_RANDOM_H_

#include <numeric>
#include <random>
#include <span>

namespace lora::mcts {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // In [0, 1).
  double Uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  size_t Below(size_t count) { return engine_() % count; }

  // An index, in proportion to its weight. At least one weight must be positive.
  size_t Weighted(std::span<const double> weights) {
    double left = Uniform() * std::accumulate(weights.begin(), weights.end(), 0.0);
    size_t chosen = 0;
    for (size_t i = 0; i < weights.size() && left >= 0; ++i) {
      if (weights[i] > 0) chosen = i;
      left -= weights[i];
    }
    return chosen;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_RANDOM_H_
