#include "mcts/search/nodes.h"

#include <algorithm>

namespace lora::mcts {
namespace {

constexpr double kLeastPrior = 1e-4;

}  // namespace

void Nodes::Expand(NodeId id, const Decision& decision) {
  if (!nodes_[id].children.empty()) return;
  for (const Choice& choice : decision.choices) {
    const double prior = use_priors_ ? choice.prior : 1.0 / decision.choices.size();
    const NodeId child = Add(id, {decision.name, choice.label}, prior, choice.amount);
    nodes_[id].children.push_back(child);
    statistics_.SetKernel(nodes_[child].choice, decision.kernel);
    if (use_priors_ && choice.value) statistics_.Expect(nodes_[child].choice, *choice.value);
  }
}

NodeId Nodes::ChildFor(NodeId id, const Answer& answer, const Choice& choice) {
  for (const NodeId child : nodes_[id].children) {
    if (AnswerOf(child) == answer) return child;
  }
  const NodeId child = Add(id, answer, choice.prior, choice.amount);
  nodes_[id].children.insert(nodes_[id].children.begin(), child);
  return child;
}

NodeId Nodes::Add(NodeId parent, const Answer& answer, double prior, double amount) {
  nodes_.push_back({.parent = parent,
                    .choice = statistics_.Intern(answer),
                    .prior = std::max(prior, kLeastPrior),
                    .amount = amount});
  return static_cast<NodeId>(nodes_.size()) - 1;
}

void Nodes::Visit(NodeId leaf, double weight, int in_flight) {
  statistics_.CountTry(ChoicesTo(leaf), weight);
  nodes_[leaf].reached = true;
  for (NodeId id = leaf;; id = nodes_[id].parent) {
    Node& node = nodes_[id];
    node.visits += weight;
    node.in_flight += in_flight;
    node.closed = std::all_of(node.children.begin(), node.children.end(),
                              [&](NodeId child) { return nodes_[child].closed; });
    if (id == kRoot) return;
  }
}

void Nodes::BackUp(NodeId leaf, double value) {
  for (NodeId id = leaf;; id = nodes_[id].parent) {
    Node& node = nodes_[id];
    node.mean += (std::max(value, 0.0) - node.mean) / ++node.results;
    if (value > node.best) {
      node.best = value;
      node.best_leaf = leaf;
    }
    if (id == kRoot) return;
  }
}

std::vector<NodeId> Nodes::NodesTo(NodeId id) const {
  std::vector<NodeId> ids;
  for (; id != kRoot; id = nodes_[id].parent) ids.push_back(id);
  std::reverse(ids.begin(), ids.end());
  return ids;
}

std::vector<ChoiceId> Nodes::ChoicesTo(NodeId id) const {
  std::vector<ChoiceId> choices;
  for (const NodeId step : NodesTo(id)) choices.push_back(nodes_[step].choice);
  return choices;
}

Path Nodes::PathTo(NodeId id) const {
  Path path;
  for (const NodeId step : NodesTo(id)) path.push_back(AnswerOf(step));
  return path;
}

Elite Nodes::EliteTo(NodeId leaf) const {
  Elite elite;
  for (const NodeId id : NodesTo(leaf)) elite[nodes_[id].choice] = nodes_[id].prior;
  return elite;
}

NodeId Nodes::EliteChild(NodeId id, const Elite& elite) const {
  for (const NodeId child : nodes_[id].children) {
    if (elite.contains(nodes_[child].choice)) return child;
  }
  return kNoNode;
}

bool Nodes::IsKnown(NodeId start, const Elite& elite) const {
  NodeId id = start;
  while (!nodes_[id].closed) {
    id = EliteChild(id, elite);
    if (id == kNoNode) return false;
  }
  return true;
}

}  // namespace lora::mcts
