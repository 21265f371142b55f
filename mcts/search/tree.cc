#include "mcts/search/tree.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace lora::mcts {
namespace {

// These were tuned on the synthetic problem of the tests. Those that are added to a value, or
// divide one, are in units of its logarithm: 0.03 is 3% of speed.

// Selection.
constexpr size_t kOpeningTrials = 4;  // Rolled out from the root by the priors alone.
constexpr double kExploration = 0.05;
constexpr double kVirtualLoss = 0.03;   // For each trial in flight below a branch.
constexpr double kOwnValueShare = 0.3;  // The rest of a branch's value is its choice's, tree-wide.
constexpr double kOwnVisitsShare = 0.6;
constexpr double kDeadEndVisit = 0.25;         // A dead end costs no trial, so it deters less.
constexpr double kDelegatedExploration = 0.1;  // Of the usual.

// Rollout.
constexpr size_t kEliteSize = 4;
constexpr double kBestGuideShare = 0.45;  // Otherwise any of the elite guides.
constexpr int kRolloutDeviations = 2;     // Beside the branch that selection took.
constexpr double kDeviationRate = 0.05;
constexpr double kGuidedTemperature = 0.03;
constexpr double kUnguidedTemperature = 0.1;
constexpr double kUnguidedPriorPower = 2.4;

constexpr double kLeastPrior = 1e-4;

}  // namespace

Tree::Tree(std::unique_ptr<State> root, uint64_t seed, bool use_priors)
    : root_(std::move(root)), random_(seed), use_priors_(use_priors), nodes_(1) {}

Proposal Tree::Propose() {
  Rollout rollout = Select();
  const std::vector<NodeId> selected = PathTo(rollout.start);
  Proposal proposal{.leaf = kRoot, .state = root_};
  for (size_t depth = 0;; ++depth) {
    Decision decision = proposal.state->Next();
    if (decision.choices.empty()) break;
    const NodeId parent = proposal.leaf;
    if (nodes_[parent].children.empty()) Expand(parent, decision);
    proposal.leaf = depth < selected.size() ? selected[depth] : Choose(parent, rollout);
    proposal.state = std::move(decision.choices[proposal.leaf - nodes_[parent].children[0]].next);
  }
  return Conclude(std::move(proposal));
}

std::optional<Proposal> Tree::Retrace(const Line& line) {
  Proposal proposal{.leaf = kRoot, .state = root_};
  for (const Answer& answer : line) {
    Decision decision = proposal.state->Next();
    const auto choice =
        std::find_if(decision.choices.begin(), decision.choices.end(),
                     [&](const Choice& each) { return each.label == answer.label; });
    if (decision.name != answer.decision || choice == decision.choices.end()) return std::nullopt;
    if (nodes_[proposal.leaf].children.empty()) Expand(proposal.leaf, decision);
    proposal.leaf = nodes_[proposal.leaf].children[choice - decision.choices.begin()];
    proposal.state = std::move(choice->next);
  }
  if (nodes_[proposal.leaf].closed || !proposal.state->Next().choices.empty()) return std::nullopt;
  return Conclude(std::move(proposal));
}

Proposal Tree::Conclude(Proposal proposal) {
  proposal.line = LineTo(proposal.leaf);
  const absl::StatusOr<std::string> key = proposal.state->Finish();
  if (!key.ok()) {
    proposal.kind = Proposal::Kind::kDeadEnd;
    proposal.cause = std::string(key.status().message());
    Visit(proposal.leaf, kDeadEndVisit, 0);
    return proposal;
  }
  proposal.key = *key;
  Program& program = programs_[*key];
  program.leaves.push_back(proposal.leaf);
  if (program.leaves.size() == 1) {
    awaited_[proposal.leaf] = *key;
    Visit(proposal.leaf, 1, 1);
  } else {
    proposal.kind = Proposal::Kind::kMerged;
    Visit(proposal.leaf, 1, 0);
    if (program.value) Backup(proposal.leaf, *program.value);
  }
  return proposal;
}

void Tree::Report(NodeId leaf, double value) {
  Program& program = programs_.at(awaited_.at(leaf));
  awaited_.erase(leaf);
  program.value = value;
  Visit(leaf, 0, -1);
  for (const NodeId twin : program.leaves) Backup(twin, value);
  if (value <= 0) return;
  const auto worse = [&](NodeId other) { return nodes_[other].best < value; };
  elite_.insert(std::find_if(elite_.begin(), elite_.end(), worse), leaf);
  if (elite_.size() > kEliteSize) elite_.pop_back();
}

void Tree::Suggest(const Line& line) {
  Guide& guide = suggestions_.emplace_back();
  for (const Answer& answer : line) guide[statistics_.Intern(answer)] = 0;
  seeded_ = true;
}

void Tree::Delegate(const Line& line) {
  for (const Answer& answer : line) delegated_.insert(answer.decision);
}

Line Tree::BestLine() const { return LineTo(nodes_[kRoot].best_leaf); }

Tree::Rollout Tree::Select() {
  while (!suggestions_.empty()) {
    Guide guide = std::move(suggestions_.front());
    suggestions_.pop_front();
    if (!IsKnown(kRoot, guide)) return {.guide = std::move(guide), .greedy = true};
  }
  if (elite_.empty() || (!seeded_ && programs_.size() < kOpeningTrials)) {
    return {.greedy = nodes_[kRoot].visits == 0};
  }
  // Try the good line's choices in the most urgent branch. If that was done before, improve on the
  // branch's own best line instead.
  Rollout rollout{.guide = GuideTo(GoodLeaf()), .deviations = kRolloutDeviations};
  rollout.start = MostUrgentBranch(kRoot);
  while (nodes_[rollout.start].best > 0 && IsKnown(rollout.start, rollout.guide)) {
    rollout.guide = GuideTo(nodes_[rollout.start].best_leaf);
    rollout.start = MostUrgentBranch(rollout.start);
  }
  return rollout;
}

// Descending a level at a time would spend the trials near the root, since each level takes its
// share before the next sees any. So the branches of all levels compete.
NodeId Tree::MostUrgentBranch(NodeId head) {
  NodeId most_urgent = head;
  double highest = -std::numeric_limits<double>::infinity();
  for (NodeId usual = nodes_[head].best_leaf; usual != head; usual = nodes_[usual].parent) {
    for (const NodeId branch : nodes_[nodes_[usual].parent].children) {
      if (branch == usual || nodes_[branch].closed) continue;
      const double tie_break = 1e-6 * random_.Uniform();
      const double urgency = Urgency(nodes_[branch], nodes_[usual], nodes_[head]) + tie_break;
      if (urgency > highest) {
        highest = urgency;
        most_urgent = branch;
      }
    }
  }
  return most_urgent;
}

// PUCT, in units of the logarithm of the value, and relative to the best line.
double Tree::Urgency(const Node& branch, const Node& usual, const Node& head) const {
  double value = statistics_.Gain(branch.choice, usual.choice);
  if (branch.best > 0) value = std::lerp(value, -Shortfall(branch.best, head.best), kOwnValueShare);
  const double visits = std::lerp(statistics_.Tries(branch.choice), branch.visits, kOwnVisitsShare);
  const double exploration = kExploration * (IsDelegated(branch) ? kDelegatedExploration : 1);
  // The prior's square root, or a choice among two would always outrank one among fifteen.
  return value - kVirtualLoss * branch.in_flight +
         exploration * std::sqrt(branch.prior * head.visits) / (1 + visits);
}

bool Tree::IsDelegated(const Node& node) const {
  return delegated_.contains(statistics_.answer(node.choice).decision);
}

NodeId Tree::GoodLeaf() {
  return elite_[random_.Uniform() < kBestGuideShare ? 0 : random_.Below(elite_.size())];
}

Tree::Guide Tree::GuideTo(NodeId leaf) const {
  Guide guide;
  for (const NodeId id : PathTo(leaf)) guide[nodes_[id].choice] = nodes_[id].prior;
  return guide;
}

// Whether following `guide` from `start` can only end where the tree has been.
bool Tree::IsKnown(NodeId start, const Guide& guide) const {
  NodeId id = start;
  while (!nodes_[id].closed) {
    id = GuidedChild(id, guide);
    if (id == kNone) return false;
  }
  return true;
}

void Tree::Expand(NodeId id, const Decision& decision) {
  for (const Choice& choice : decision.choices) {
    const double prior = use_priors_ ? choice.prior : 1.0 / decision.choices.size();
    nodes_[id].children.push_back(nodes_.size());
    nodes_.push_back({.parent = id,
                      .choice = statistics_.Intern({decision.name, choice.label}),
                      .prior = std::max(prior, kLeastPrior)});
  }
}

NodeId Tree::Choose(NodeId id, Rollout& rollout) {
  const NodeId usual = GuidedChild(id, rollout.guide);
  // A choice that earlier deviations have made less likely is kept that much less often: a new tile
  // wants the warps that suit it.
  const bool guided =
      usual != kNone && !nodes_[usual].closed &&
      random_.Uniform() * rollout.guide.at(nodes_[usual].choice) < nodes_[usual].prior;
  if (guided && (rollout.deviations == 0 || IsDelegated(nodes_[usual]))) return usual;

  const std::vector<NodeId>& children = nodes_[id].children;
  std::vector<double> weights;
  for (const NodeId child : children) {
    const Node& node = nodes_[child];
    if (node.closed) {
      weights.push_back(0);
    } else if (!guided) {
      weights.push_back(std::pow(node.prior, kUnguidedPriorPower) *
                        std::exp(statistics_.Effect(node.choice) / kUnguidedTemperature));
    } else if (child == usual) {
      weights.push_back(1);
    } else {
      const double gain = statistics_.Gain(node.choice, nodes_[usual].choice);
      weights.push_back(kDeviationRate * node.prior * std::exp(gain / kGuidedTemperature) /
                        std::sqrt(1 + statistics_.Tries(node.choice)));
    }
  }
  if (rollout.greedy) {
    const double greatest = *std::max_element(weights.begin(), weights.end());
    for (double& weight : weights) weight = weight == greatest ? 1 : 0;
  }
  const NodeId chosen = children[random_.Weighted(weights)];
  if (guided && chosen != usual) --rollout.deviations;
  return chosen;
}

NodeId Tree::GuidedChild(NodeId id, const Guide& guide) const {
  for (const NodeId child : nodes_[id].children) {
    if (guide.contains(nodes_[child].choice)) return child;
  }
  return kNone;
}

void Tree::Visit(NodeId leaf, double weight, int in_flight) {
  statistics_.CountTry(ChoicesTo(leaf), weight);
  for (NodeId id = leaf;; id = nodes_[id].parent) {
    Node& node = nodes_[id];
    node.visits += weight;
    node.in_flight += in_flight;
    node.closed = std::all_of(node.children.begin(), node.children.end(),
                              [&](NodeId child) { return nodes_[child].closed; });
    if (id == kRoot) return;
  }
}

void Tree::Backup(NodeId leaf, double value) {
  statistics_.Observe(ChoicesTo(leaf), value);
  for (NodeId id = leaf; value > nodes_[id].best; id = nodes_[id].parent) {
    nodes_[id].best = value;
    nodes_[id].best_leaf = leaf;
  }
}

std::vector<NodeId> Tree::PathTo(NodeId id) const {
  std::vector<NodeId> path;
  for (; id != kRoot; id = nodes_[id].parent) path.push_back(id);
  std::reverse(path.begin(), path.end());
  return path;
}

std::vector<ChoiceId> Tree::ChoicesTo(NodeId id) const {
  std::vector<ChoiceId> choices;
  for (const NodeId step : PathTo(id)) choices.push_back(nodes_[step].choice);
  return choices;
}

Line Tree::LineTo(NodeId id) const {
  Line line;
  for (const ChoiceId choice : ChoicesTo(id)) line.push_back(statistics_.answer(choice));
  return line;
}

}  // namespace lora::mcts
