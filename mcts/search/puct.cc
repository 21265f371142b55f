// Monte Carlo tree search, for few and costly evaluations.
//
//   Selection  scores every branch off the best path by PUCT, at all depths at once, and takes the
//              highest; in a branch that is already known it selects again.
//              A kernel's branches are explored by its share of the time.
//   Rollout    runs to a finished state. It mostly repeats the choices of a good path, and deviates
//              by the priors and by what was learnt of each choice. Its nodes join the tree.
//   Backup     keeps the best value, not the mean: only one program ships.

#include <cmath>

#include "mcts/search/policy.h"

namespace lora::mcts {
namespace {

// These were tuned on the tests' synthetic problem and the measured subspaces. Those that are added
// to a value, or divide one, are in units of its logarithm: 0.03 is 3% of speed.

// Selection.
constexpr double kExploration = 0.1;
constexpr double kVirtualLoss = 0.03;   // For each trial in flight below a branch.
constexpr double kOwnValueShare = 0.3;  // The rest of a branch's value is its choice's, tree-wide.
constexpr double kOwnVisitsShare = 0.6;
constexpr double kSharePower = 0.3;  // Exploration grows so with a kernel's share of the time.
constexpr double kIdleShare = 0.01;  // A kernel with less of the time is left as it is.
constexpr double kHintedPrior = 8;   // Times the usual, for a hint of full strength.
// Any prior may be wrong, and among few choices that is cheap to find out. Of n, none counts as
// less than this over n^2.
constexpr double kDoubt = 0.4;

// Rollout.
constexpr size_t kEliteSize = 4;
constexpr double kBestEliteShare = 0.45;  // Otherwise any of the elites.
constexpr int kRolloutDeviations = 2;     // Beside the branch that selection took.
constexpr double kDeviationRate = 0.05;
constexpr double kGuidedTemperature = 0.03;
constexpr double kUnguidedTemperature = 0.1;
constexpr double kUnguidedPriorPower = 2.4;
constexpr double kDeadEndPower = 8;

constexpr int kSweeps = 12;  // Each fit starts from the last, so a few are enough.

class Puct final : public Policy {
 public:
  Puct(Nodes& nodes, const SearchOptions& options)
      : nodes_(nodes),
        statistics_(nodes.statistics()),
        random_(options.seed),
        backup_(options.backup) {}

  Rollout Select(bool may_open) override {
    if (elite_.empty() || may_open) return {.greedy = nodes_[kRoot].visits == 0};
    // Try the good path's choices in the most urgent branch. If that was done before, improve on
    // the branch's own best path instead.
    Rollout rollout{.elite = nodes_.EliteTo(GoodLeaf()), .deviations = kRolloutDeviations};
    rollout.start = MostUrgentBranch(kRoot);
    while (nodes_[rollout.start].best > 0 && nodes_.IsKnown(rollout.start, rollout.elite)) {
      rollout.elite = nodes_.EliteTo(LeadingLeaf(rollout.start));
      rollout.start = MostUrgentBranch(rollout.start);
    }
    return rollout;
  }

  NodeId Choose(NodeId id, Rollout& rollout) override {
    const NodeId usual = nodes_.EliteChild(id, rollout.elite);
    // A choice that earlier deviations have made less likely is kept that much less often: a new
    // tile wants the warps that suit it.
    const bool guided =
        usual != kNoNode && !nodes_[usual].closed &&
        random_.Uniform() * rollout.elite.at(nodes_[usual].choice) < nodes_[usual].prior;
    if (guided && (rollout.deviations == 0 || ShareOf(usual) == 0)) return usual;

    std::vector<double> weights;
    for (const NodeId child : nodes_[id].children) {
      const Node& node = nodes_[child];
      if (node.closed) {
        weights.push_back(0);
      } else if (!guided) {
        weights.push_back(std::pow(node.prior, kUnguidedPriorPower) *
                          std::exp(statistics_.Effect(node.choice) / kUnguidedTemperature) *
                          Hope(node.choice));
      } else if (child == usual) {
        weights.push_back(1);
      } else {
        const double gain = statistics_.Gain(node.choice, nodes_[usual].choice);
        weights.push_back(
            kDeviationRate * HintedPrior(child, usual, feedback_[nodes_[kRoot].best_leaf].hints) *
            std::exp(gain / kGuidedTemperature) / std::sqrt(1 + statistics_.Tries(node.choice)));
      }
    }
    const NodeId chosen = Draw(nodes_[id].children, std::move(weights), rollout.greedy, random_);
    if (guided && chosen != usual) --rollout.deviations;
    return chosen;
  }

  void Learn(NodeId leaf, const Feedback& feedback, bool is_twin) override {
    statistics_.Record(nodes_.ChoicesTo(leaf), feedback);
    statistics_.Fit(kSweeps);
    feedback_[leaf] = feedback;
    if (is_twin || feedback.value <= 0) return;
    const auto worse = [&](NodeId other) { return nodes_[other].best < feedback.value; };
    elite_.insert(std::find_if(elite_.begin(), elite_.end(), worse), leaf);
    if (elite_.size() > kEliteSize) elite_.pop_back();
  }

 private:
  double ValueOf(NodeId id) const {
    return backup_ == Backup::kBest ? nodes_[id].best : nodes_[id].mean;
  }

  // A likely choice may doom every path that makes it, of which there can be thousands.
  double Hope(ChoiceId choice) const {
    return statistics_.HasProgram(choice) ? 1
                                          : std::pow(1 + statistics_.Tries(choice), -kDeadEndPower);
  }

  // Where the children of greatest value lead.
  NodeId LeadingLeaf(NodeId id) const {
    if (backup_ == Backup::kBest) return nodes_[id].best_leaf;
    while (!nodes_[id].children.empty()) {
      id = std::ranges::max(nodes_[id].children, {}, [&](NodeId child) { return ValueOf(child); });
    }
    return id;
  }

  NodeId GoodLeaf() {
    return elite_[random_.Uniform() < kBestEliteShare ? 0 : random_.Below(elite_.size())];
  }

  // Descending a level at a time would spend the trials near the root, since each level takes its
  // share before the next sees any. So the branches of all levels compete.
  NodeId MostUrgentBranch(NodeId head) {
    const NodeId leaf = LeadingLeaf(head);
    NodeId most_urgent = head;
    double highest = -INFINITY;
    for (NodeId usual = leaf; usual != head; usual = nodes_[usual].parent) {
      for (const NodeId branch : nodes_[nodes_[usual].parent].children) {
        if (branch == usual || nodes_[branch].closed) continue;
        const double tie_break = 1e-6 * random_.Uniform();
        const double urgency = Urgency(branch, usual, head, feedback_[leaf].hints) + tie_break;
        if (urgency > highest) {
          highest = urgency;
          most_urgent = branch;
        }
      }
    }
    return most_urgent;
  }

  // PUCT, in units of the logarithm of the value, and relative to the best path.
  double Urgency(NodeId id, NodeId usual, NodeId head, const Hints& hints) const {
    const Node& branch = nodes_[id];
    double value = statistics_.Gain(branch.choice, nodes_[usual].choice);
    if (branch.best > 0) {
      value = std::lerp(value, -Shortfall(ValueOf(id), ValueOf(head)), kOwnValueShare);
    }
    const double choices = nodes_[branch.parent].children.size();
    const double prior = std::max(HintedPrior(id, usual, hints), kDoubt / (choices * choices));
    const double visits =
        std::lerp(statistics_.Tries(branch.choice), branch.visits, kOwnVisitsShare);
    const double exploration = kExploration * std::pow(ShareOf(id), kSharePower);
    // The prior's square root, or a choice among two would always outrank one among fifteen.
    return value - kVirtualLoss * branch.in_flight +
           exploration * std::sqrt(prior * nodes_[head].visits) / (1 + visits);
  }

  double HintedPrior(NodeId id, NodeId usual, const Hints& hints) const {
    const auto hint = hints.find(nodes_.AnswerOf(usual).decision);
    const double change = nodes_[id].amount - nodes_[usual].amount;
    if (hint == hints.end() || change == 0) return nodes_[id].prior;
    const double strength = change > 0 ? hint->second.more : hint->second.less;
    return nodes_[id].prior * std::lerp(1, kHintedPrior, strength);
  }

  // The part of the best plan's time that the node's decision has a say in.
  double ShareOf(NodeId id) const {
    const std::string& kernel = statistics_.kernel(nodes_[id].choice);
    const auto best = feedback_.find(nodes_[kRoot].best_leaf);
    if (kernel.empty() || best == feedback_.end() || best->second.shares.empty()) return 1;
    const auto share = best->second.shares.find(kernel);  // A later move may have removed it.
    return share == best->second.shares.end() || share->second < kIdleShare ? 0 : share->second;
  }

  const Nodes& nodes_;
  ChoiceStatistics& statistics_;
  Random random_;
  Backup backup_;
  std::vector<NodeId> elite_;            // The leaves of the best few trials, best first.
  std::map<NodeId, Feedback> feedback_;  // Of each leaf.
};

}  // namespace

std::unique_ptr<Policy> MakePuct(Nodes& nodes, const SearchOptions& options) {
  return std::make_unique<Puct>(nodes, options);
}

}  // namespace lora::mcts
