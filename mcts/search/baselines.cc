// The strategies that MCTS is compared with. They have its priors, and learn nothing but values.

#include <set>

#include "mcts/search/policy.h"

namespace lora::mcts {
namespace {

constexpr int kBeamWidth = 4;

// Draws each path from the root by the priors, and none twice.
class Sampler : public Policy {
 public:
  Sampler(const Nodes& nodes, uint64_t seed) : nodes_(nodes), random_(seed) {}

  Rollout Select(bool /*may_open*/) override { return {}; }

  NodeId Choose(NodeId id, Rollout& rollout) override {
    const NodeId guided = nodes_.EliteChild(id, rollout.elite);
    if (guided != kNoNode && !nodes_[guided].closed) return guided;
    std::vector<double> weights;
    for (const NodeId child : nodes_[id].children) {
      weights.push_back(nodes_[child].closed ? 0 : nodes_[child].prior);
    }
    return Draw(nodes_[id].children, std::move(weights), rollout.greedy, random_);
  }

 protected:
  const Nodes& nodes_;

 private:
  Random random_;
};

// Goes down the decisions, again and again. At each depth it tries every choice below the best few
// nodes, and finishes it as that node's best path does. With a width of 1 that is hill climbing. At
// a local optimum it samples, until a draw has changed the beam.
class Beam : public Sampler {
 public:
  Beam(const Nodes& nodes, uint64_t seed, int width) : Sampler(nodes, seed), width_(width) {}

  Rollout Select(bool /*may_open*/) override {
    if (nodes_[kRoot].best == 0) return {.greedy = nodes_[kRoot].visits == 0};
    for (int bottoms = 0; bottoms < 2; ++depth_) {
      std::vector<NodeId> beam = BeamAt(depth_);
      if (beam.empty()) {
        ++bottoms;
        beam = BeamAt(depth_ = 0);
      }
      for (const NodeId head : beam) {
        const Elite elite = nodes_.EliteTo(nodes_[head].best_leaf);
        for (const NodeId child : nodes_[head].children) {
          if (nodes_.IsKnown(child, elite)) continue;
          if (!tried_.emplace(child, nodes_[head].best_leaf).second) continue;
          return {.start = child, .elite = elite, .greedy = true};
        }
      }
    }
    return {};
  }

 private:
  // It is found anew from the root, so that a result which came late still counts.
  std::vector<NodeId> BeamAt(int depth) const {
    std::vector<NodeId> beam = {kRoot};
    for (; depth > 0; --depth) {
      std::vector<NodeId> next;
      for (const NodeId head : beam) {
        std::ranges::copy_if(nodes_[head].children, std::back_inserter(next),
                             [&](NodeId child) { return nodes_[child].best > 0; });
      }
      std::ranges::stable_sort(next, std::greater(), [&](NodeId id) { return nodes_[id].best; });
      next.resize(std::min<size_t>(next.size(), width_));
      beam = std::move(next);
    }
    return beam;
  }

  int width_;
  int depth_ = 0;
  std::set<std::pair<NodeId, NodeId>> tried_;  // A branch, and the leaf that guided it.
};

}  // namespace

std::unique_ptr<Policy> MakeBaseline(const Nodes& nodes, const SearchOptions& options) {
  if (options.strategy == Strategy::kRandom) return std::make_unique<Sampler>(nodes, options.seed);
  return std::make_unique<Beam>(nodes, options.seed,
                                options.strategy == Strategy::kBeam ? kBeamWidth : 1);
}

}  // namespace lora::mcts
