#include "mcts/search/tree.h"

namespace lora::mcts {
namespace {

constexpr size_t kOpeningTrials = 4;
constexpr double kDeadEndVisit = 0.25;  // A dead end costs no trial, so it deters less.

}  // namespace

Tree::Tree(std::unique_ptr<State> root, const SearchOptions& options)
    : root_(std::move(root)),
      nodes_(std::make_unique<Nodes>(options.use_priors)),
      policy_(options.strategy == Strategy::kMcts ? MakePuct(*nodes_, options)
                                                  : MakeBaseline(*nodes_, options)) {}

void Tree::WarmStart(const Experience& experience) {
  ChoiceStatistics& statistics = nodes_->statistics();
  for (const auto& [answer, effect] : experience.effects)
    statistics.Expect(statistics.Intern(answer), effect);
  for (const Path& path : experience.favourites) Suggest(path);
}

Proposal Tree::Propose() {
  Rollout rollout = Select();
  const std::vector<NodeId> selected = nodes_->NodesTo(rollout.start);
  return *Descend([&](NodeId id, size_t depth) -> std::optional<Answer> {
    if ((*nodes_)[id].children.empty()) return std::nullopt;
    return nodes_->AnswerOf(depth < selected.size() ? selected[depth]
                                                    : policy_->Choose(id, rollout));
  });
}

std::optional<Proposal> Tree::Retrace(const Path& path) {
  return Descend([&](NodeId, size_t depth) {
    return depth < path.size() ? std::optional(path[depth]) : std::nullopt;
  });
}

std::optional<Proposal> Tree::Descend(
    absl::FunctionRef<std::optional<Answer>(NodeId, size_t)> answer_at) {
  Proposal proposal{.state = root_};
  while (true) {
    Decision decision = proposal.state->Next();
    nodes_->Expand(proposal.leaf, decision);
    const std::optional<Answer> answer = answer_at(proposal.leaf, proposal.path.size());
    if (!answer && (!decision.choices.empty() || (*nodes_)[proposal.leaf].reached))
      return std::nullopt;
    if (!answer) return Conclude(std::move(proposal));
    const auto offered = std::ranges::find(decision.choices, answer->label, &Choice::label);
    const bool is_offered = decision.name == answer->decision && offered != decision.choices.end();
    std::optional<Choice> choice =
        is_offered ? std::move(*offered) : proposal.state->Force(*answer);
    if (!choice) return std::nullopt;
    proposal.leaf = nodes_->ChildFor(proposal.leaf, *answer, *choice);
    proposal.path.push_back(*answer);
    proposal.priors.push_back(choice->prior);
    proposal.state = std::move(choice->next);
  }
}

void Tree::Report(NodeId leaf, const Feedback& feedback) {
  Program& program = programs_.at(awaited_.at(leaf));
  awaited_.erase(leaf);
  program.feedback = feedback;
  nodes_->Visit(leaf, 0, -1);
  for (const NodeId twin : program.leaves) Credit(twin, program);
}

void Tree::Suggest(const Path& path) {
  Elite& elite = suggestions_.emplace_back();
  for (const Answer& answer : path) elite[nodes_->statistics().Intern(answer)] = 0;
  seeded_ = true;
}

Rollout Tree::Select() {
  while (!suggestions_.empty()) {
    Elite elite = std::move(suggestions_.front());
    suggestions_.pop_front();
    if (!nodes_->IsKnown(kRoot, elite)) return {.elite = std::move(elite), .greedy = true};
  }
  return policy_->Select(/*may_open=*/!seeded_ && programs_.size() < kOpeningTrials);
}

Proposal Tree::Conclude(Proposal proposal) {
  const absl::StatusOr<std::string> key = proposal.state->Finish();
  if (!key.ok()) {
    proposal.kind = Proposal::Kind::kDeadEnd;
    proposal.cause = std::string(key.status().message());
    nodes_->Visit(proposal.leaf, kDeadEndVisit, 0);
    return proposal;
  }
  proposal.key = *key;
  Program& program = programs_[*key];
  program.leaves.push_back(proposal.leaf);
  if (program.leaves.size() == 1) {
    awaited_[proposal.leaf] = *key;
    nodes_->Visit(proposal.leaf, 1, 1);
  } else {
    proposal.kind = Proposal::Kind::kMerged;
    nodes_->Visit(proposal.leaf, 1, 0);
    Credit(proposal.leaf, program);
  }
  return proposal;
}

void Tree::Credit(NodeId leaf, const Program& program) {
  if (!program.feedback) return;
  nodes_->BackUp(leaf, program.feedback->value);
  policy_->Learn(leaf, *program.feedback, /*is_twin=*/leaf != program.leaves[0]);
}

}  // namespace lora::mcts
