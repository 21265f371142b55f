#include "mcts/search/forest.h"

#include "ir/status.h"

namespace lora::mcts {
namespace {

constexpr double kLeastGain = 1.005;  // A smaller step is within the noise of timing.
constexpr int kMostSkippedInARow = 200;
constexpr int kSeedingInterval = 10;  // A seed costs a trial, so a tree takes few.

// A tree that has gained this much in its recent results promises twice as much, and at most
// thrice.
constexpr double kDoublingGain = 0.05;
constexpr size_t kRecentResults = 20;
constexpr double kLeastPromise = 1.0 / 60;
constexpr int kLeastTrials = 24;  // Enough for a recent gain to show.

constexpr absl::Duration kLongestWait = absl::Milliseconds(200);

// `over`, and the answers of `under` to the decisions that `over` lacks.
Path Overlay(Path under, const Path& over) {
  for (const Answer& answer : over) {
    std::erase_if(under, [&](const Answer& other) { return other.decision == answer.decision; });
  }
  under.insert(under.end(), over.begin(), over.end());
  return under;
}

}  // namespace

// As in Ansor's task scheduler, returns are taken to diminish with the number of trials.
double Forest::Member::Promise() const {
  const double earlier = bests.size() > kRecentResults ? bests.rbegin()[kRecentResults] : 0;
  const double gain = earlier > 0 ? std::log(bests.back() / earlier) : 0;
  return role.weight * (1 + std::min(gain / kDoublingGain, 2.0)) / (started + 1);
}

absl::StatusOr<std::optional<Stop>> Forest::Step() {
  if (clock_() >= limits_.deadline) return Stop::kDeadline;
  const bool spent = limits_.trials && started_ >= *limits_.trials;
  const std::optional<int> next = NextTree();
  const bool has_work = !spent && (next || !dictated_.empty());
  if (!has_work && in_flight_ == 0) return spent ? Stop::kTrials : Stop::kNoGain;

  absl::Duration wait = std::min(kLongestWait, limits_.deadline - clock_());
  if (has_work && in_flight_ < evaluator_.Capacity()) {
    LORA_RETURN_IF_ERROR(Start(dictated_.empty() ? *next : dictated_.front().tree));
    wait = absl::ZeroDuration();
  }
  if (in_flight_ == 0) return std::nullopt;
  LORA_ASSIGN_OR_RETURN(const std::optional<Evaluation> evaluation, evaluator_.Await(wait));
  if (!evaluation) return std::nullopt;
  --in_flight_;
  Member& member = members_[evaluation->tree];
  member.tree.Report(evaluation->trial.leaf, evaluation->feedback);
  member.bests.push_back(member.tree.best_value());
  return std::nullopt;
}

std::optional<int> Forest::NextTree() const {
  std::optional<int> next;
  for (int i = 0; i < std::ssize(members_); ++i) {
    const Member& member = members_[i];
    if (!HasWork(member)) continue;
    const bool is_idle = member.started == std::ssize(member.bests);
    if (member.role.essential && member.tree.best_value() == 0 && is_idle) return i;
    if (!next || member.Promise() > members_[*next].Promise()) next = i;
  }
  return next;
}

bool Forest::HasNews(const Member& member, int source) const {
  const auto taken = member.seeded_at.find(source);
  return members_[source].tree.best_value() >
         (taken == member.seeded_at.end() ? 0 : taken->second * kLeastGain);
}

bool Forest::IsDone(const Member& member) const {
  if (member.tree.exhausted()) return true;
  if (member.role.essential && member.tree.best_value() == 0)
    return member.skipped_in_a_row >= 10 * kMostSkippedInARow;
  if (member.skipped_in_a_row >= kMostSkippedInARow) return true;
  return !limits_.exhaustive && member.started >= kLeastTrials && member.Promise() < kLeastPromise;
}

bool Forest::HasWork(const Member& member) const {
  if (!member.role.base) return !IsDone(member);
  const Member& base = members_[*member.role.base];
  if (base.tree.best_value() == 0 && !IsDone(base)) return false;
  const bool follows = HasNews(member, *member.role.base) || member.tree.has_suggestions();
  return !IsDone(member) || (follows && !member.tree.exhausted());
}

// Suggests the winners that the tree's relatives and its base have found since it last looked. The
// base's answers go into each.
void Forest::Seed(Member& member) {
  const Path inherited = member.role.base ? members_[*member.role.base].tree.BestPath() : Path();
  for (int i = 0; i < std::ssize(members_); ++i) {
    const bool is_base = member.role.base == i;
    const bool is_relative =
        &members_[i] != &member && members_[i].role.family == member.role.family;
    if (!(is_base || is_relative) || !HasNews(member, i)) continue;
    member.seeded_at[i] = members_[i].tree.best_value();
    member.tree.Suggest(Overlay((is_base ? member : members_[i]).tree.BestPath(), inherited));
    member.next_seeding = std::max(member.next_seeding, member.started) + kSeedingInterval;
  }
}

absl::Status Forest::Start(int index) {
  Member& member = members_[index];
  std::optional<Proposal> proposal;
  if (dictated_.empty()) {
    if (member.started >= member.next_seeding || IsDone(member)) Seed(member);
    proposal = member.tree.Propose();
  } else {
    proposal = member.tree.Retrace(dictated_.front().path);
    if (proposal) proposal->proposed = dictated_.front().proposed;
    dictated_.pop_front();
    if (!proposal) return absl::OkStatus();
  }
  if (proposal->kind != Proposal::Kind::kTrial) {
    ++member.skipped_in_a_row;
    return evaluator_.Skip(index, *proposal);
  }
  member.skipped_in_a_row = 0;
  ++member.started;
  ++started_;
  ++in_flight_;
  evaluator_.Submit(index, *proposal);
  return absl::OkStatus();
}

}  // namespace lora::mcts
