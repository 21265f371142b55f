// Monte Carlo tree search for the best finished state, with few and costly evaluations.
//
//   Selection  scores every branch off the best line by PUCT, at all depths at once, and takes the
//              highest; in a branch that is already known it selects again.
//   Rollout    runs to a finished state. It mostly repeats the choices of a good line, and deviates
//              by the priors and by what was learnt of each choice. Its nodes join the tree.
//   Backup     keeps the best value, not the mean: only one program ships.
//
// The caller evaluates, and may have any number of proposals in flight.

#ifndef MCTS_SEARCH_TREE_H_
#define MCTS_SEARCH_TREE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "mcts/search/random.h"
#include "mcts/search/state.h"
#include "mcts/search/statistics.h"

namespace lora::mcts {

using NodeId = int;

struct Proposal {
  enum class Kind {
    kTrial,    // A new program, whose value the tree now awaits.
    kMerged,   // The same program as an earlier trial, whose value it shares.
    kDeadEnd,  // No program at all.
  };

  Kind kind = Kind::kTrial;
  NodeId leaf = 0;
  Line line;
  std::shared_ptr<State> state;
  std::string key;    // Of a program.
  std::string cause;  // Of a dead end.
};

class Tree {
 public:
  // Without `use_priors`, all choices of a decision start out alike.
  Tree(std::unique_ptr<State> root, uint64_t seed, bool use_priors);

  // Reaches a finished state that no call has reached before. The tree must not be exhausted.
  Proposal Propose();
  // As Propose, along exactly `line`. Nothing if that is not a line of this tree, or is known.
  std::optional<Proposal> Retrace(const Line& line);
  // The value of a trial: greater is better, and 0 is a failure.
  void Report(NodeId leaf, double value);
  // Has a coming proposal follow `line`, as far as this tree's decisions allow.
  void Suggest(const Line& line);
  // Another tree tunes the decisions of `line`, so this one seldom questions its answers to them.
  void Delegate(const Line& line);

  bool exhausted() const { return nodes_[kRoot].closed; }
  double best_value() const { return nodes_[kRoot].best; }
  // Empty until a trial has passed.
  Line BestLine() const;

 private:
  static constexpr NodeId kRoot = 0;
  static constexpr NodeId kNone = -1;

  // A node keeps no state: replaying a line costs far less than a trial, and states are large.
  struct Node {
    NodeId parent = kRoot;
    ChoiceId choice = 0;  // The one that leads here.
    double prior = 0;
    std::vector<NodeId> children;
    bool closed = false;  // Every finished state below has been reached.
    double visits = 0;
    int in_flight = 0;
    double best = 0;
    NodeId best_leaf = kRoot;
  };

  // Choices to repeat wherever they are on offer, each with the prior that it had on its own line.
  using Guide = std::map<ChoiceId, double>;

  struct Rollout {
    NodeId start = kRoot;
    Guide guide;
    int deviations = 0;   // How many times it may still leave the guide of its own accord.
    bool greedy = false;  // Where the guide is silent, take the likeliest choice.
  };

  struct Program {
    std::optional<double> value;
    std::vector<NodeId> leaves;
  };

  // Enters the finished state that `proposal` has reached.
  Proposal Conclude(Proposal proposal);

  Rollout Select();
  NodeId MostUrgentBranch(NodeId head);
  double Urgency(const Node& branch, const Node& usual, const Node& head) const;
  bool IsDelegated(const Node& node) const;
  NodeId GoodLeaf();
  Guide GuideTo(NodeId leaf) const;
  bool IsKnown(NodeId start, const Guide& guide) const;

  void Expand(NodeId id, const Decision& decision);
  NodeId Choose(NodeId id, Rollout& rollout);
  // kNone if the guide names none of the children.
  NodeId GuidedChild(NodeId id, const Guide& guide) const;

  void Visit(NodeId leaf, double weight, int in_flight);
  void Backup(NodeId leaf, double value);

  std::vector<NodeId> PathTo(NodeId id) const;  // From the root's child down to `id`.
  std::vector<ChoiceId> ChoicesTo(NodeId id) const;
  Line LineTo(NodeId id) const;

  std::shared_ptr<State> root_;
  Random random_;
  bool use_priors_;
  std::vector<Node> nodes_;
  ChoiceStatistics statistics_;
  std::map<std::string, Program> programs_;  // By key.
  std::map<NodeId, std::string> awaited_;    // The key of each trial in flight.
  std::vector<NodeId> elite_;                // The leaves of the best few trials, best first.
  std::deque<Guide> suggestions_;
  std::set<std::string> delegated_;  // Names of decisions.
  bool seeded_ = false;
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_TREE_H_
