// The part of the space that a search has seen, with the visits and values of each node.

#ifndef MCTS_SEARCH_NODES_H_
#define MCTS_SEARCH_NODES_H_

#include "mcts/search/statistics.h"

namespace lora::mcts {

using NodeId = int;
inline constexpr NodeId kRoot = 0;
inline constexpr NodeId kNoNode = -1;

// A node keeps no state: replaying a path costs far less than a trial, and states are large.
struct Node {
  NodeId parent = kRoot;
  ChoiceId choice = 0;  // The one that leads here.
  double prior = 0;
  double amount = 0;
  std::vector<NodeId> children;
  bool reached = false;  // A path has ended here.
  bool closed = false;   // Every finished state below has been reached.
  double visits = 0;
  int in_flight = 0;
  double best = 0;
  NodeId best_leaf = kRoot;
  double mean = 0;
  int results = 0;
};

// Choices to repeat wherever they are on offer, each with the prior that it had on its own path.
using Elite = std::map<ChoiceId, double>;

class Nodes {
 public:
  explicit Nodes(bool use_priors) : use_priors_(use_priors) {}

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  ChoiceStatistics& statistics() { return statistics_; }
  const Answer& AnswerOf(NodeId id) const { return statistics_.answer(nodes_[id].choice); }

  // Gives `id` a child for each choice, unless it has them.
  void Expand(NodeId id, const Decision& decision);
  // The child of `id` for `answer`. One that was not offered comes first, so an elite keeps to it.
  NodeId ChildFor(NodeId id, const Answer& answer, const Choice& choice);
  void Visit(NodeId leaf, double weight, int in_flight);
  void BackUp(NodeId leaf, double value);

  std::vector<NodeId> NodesTo(NodeId id) const;  // From the root's child down to `id`.
  std::vector<ChoiceId> ChoicesTo(NodeId id) const;
  Path PathTo(NodeId id) const;
  Elite EliteTo(NodeId leaf) const;

  // kNoNode if the elite names none of the children.
  NodeId EliteChild(NodeId id, const Elite& elite) const;
  // Whether following `elite` from `start` can only end where the search has been.
  bool IsKnown(NodeId start, const Elite& elite) const;

 private:
  NodeId Add(NodeId parent, const Answer& answer, double prior, double amount);

  bool use_priors_;
  std::vector<Node> nodes_{1};
  ChoiceStatistics statistics_;
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_NODES_H_
