// The search for the best finished state below one root. Its policy says where to go; the tree
// reaches no state twice, and merges those that give the same program.
//
// The caller evaluates, and may have any number of proposals in flight.

#ifndef MCTS_SEARCH_TREE_H_
#define MCTS_SEARCH_TREE_H_

#include <deque>

#include "absl/functional/function_ref.h"
#include "mcts/search/policy.h"

namespace lora::mcts {

struct Proposal {
  enum class Kind {
    kTrial,    // A new program, whose value the tree now awaits.
    kMerged,   // The same program as an earlier trial, whose value it shares.
    kDeadEnd,  // No program at all.
  };

  Kind kind = Kind::kTrial;
  NodeId leaf = kRoot;
  Path path;
  std::vector<double> priors;  // Of each choice of the path, as its state offered it.
  std::shared_ptr<State> state;
  std::string key;       // Of a program.
  std::string cause;     // Of a dead end.
  std::string proposed;  // The choices that came from outside, if any.
};

class Tree {
 public:
  Tree(std::unique_ptr<State> root, const SearchOptions& options);

  // Starts from what other searches found. It steers the proposals, and gives no node a value.
  void WarmStart(const Experience& experience);

  // Reaches a finished state that no call has reached before. The tree must not be exhausted.
  Proposal Propose();
  // As Propose, along exactly `path`. Its choices need not be offered, and the search goes on
  // from them as from any. Nothing if the path is not legal, is not finished, or is known.
  std::optional<Proposal> Retrace(const Path& path);
  void Report(NodeId leaf, const Feedback& feedback);
  // Has a coming proposal follow `path`, as far as this tree's decisions allow.
  void Suggest(const Path& path);

  bool has_suggestions() const { return !suggestions_.empty(); }
  bool exhausted() const { return (*nodes_)[kRoot].closed; }
  double best_value() const { return (*nodes_)[kRoot].best; }
  // Empty until a trial has passed.
  Path BestPath() const { return nodes_->PathTo((*nodes_)[kRoot].best_leaf); }

 private:
  struct Program {
    std::optional<Feedback> feedback;
    std::vector<NodeId> leaves;
  };

  Rollout Select();
  // Goes down from the root while there are answers. Nothing if one is not legal, or if they lead
  // to no finished state, or to a known one.
  std::optional<Proposal> Descend(
      absl::FunctionRef<std::optional<Answer>(NodeId, size_t depth)> answer_at);
  // Enters the finished state that `proposal` has reached.
  Proposal Conclude(Proposal proposal);
  void Credit(NodeId leaf, const Program& program);

  std::shared_ptr<State> root_;
  std::unique_ptr<Nodes> nodes_;  // The policy refers to them, wherever the tree is moved.
  std::unique_ptr<Policy> policy_;
  std::map<std::string, Program> programs_;  // By key.
  std::map<NodeId, std::string> awaited_;    // The key of each trial in flight.
  std::deque<Elite> suggestions_;
  bool seeded_ = false;
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_TREE_H_
