// What tells one strategy from another: where its next path goes.

#ifndef MCTS_SEARCH_POLICY_H_
#define MCTS_SEARCH_POLICY_H_

#include <algorithm>

#include "mcts/search/nodes.h"
#include "mcts/search/random.h"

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

struct Rollout {
  NodeId start = kRoot;
  Elite elite;
  int deviations = 0;   // How many times it may still leave the elite of its own accord.
  bool greedy = false;  // Where the elite is silent, take the likeliest choice.
};

// Neither function may lead into a closed node.
class Policy {
 public:
  virtual ~Policy() = default;

  // `may_open` while the tree has had few programs, and none from elsewhere.
  virtual Rollout Select(bool may_open) = 0;
  // The child of `id` that the rollout takes.
  virtual NodeId Choose(NodeId id, Rollout& rollout) = 0;

  // Hears the feedback of each leaf, once that is backed up. A twin shares an earlier leaf's.
  virtual void Learn(NodeId /*leaf*/, const Feedback& /*feedback*/, bool /*is_twin*/) {}
};

// `nodes` must outlive either.
std::unique_ptr<Policy> MakePuct(Nodes& nodes, const SearchOptions& options);
std::unique_ptr<Policy> MakeBaseline(const Nodes& nodes, const SearchOptions& options);

// One of `children`, in proportion to its weight; or if `greedy`, one of the heaviest.
inline NodeId Draw(const std::vector<NodeId>& children, std::vector<double> weights, bool greedy,
                   Random& random) {
  if (greedy) {
    const double greatest = *std::max_element(weights.begin(), weights.end());
    for (double& weight : weights) weight = weight == greatest ? 1 : 0;
  }
  return children[random.Weighted(weights)];
}

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_POLICY_H_
