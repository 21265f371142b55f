#include "mcts/advice/adviser.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace lora::mcts {
namespace {

constexpr int kResultsBetweenQuestions = 4;  // So bad advice takes at most a quarter of the trials.
constexpr size_t kTrialsShown = 12;
constexpr int kMostFailuresInARow = 3;

}  // namespace

void Adviser::Hear(const JournalEntry& entry) {
  if (entry.verdict == kMergedVerdict) return;
  TreeHistory& history = histories_[entry.tree];
  history.latest.push_back(entry);
  if (history.latest.size() > kTrialsShown) history.latest.pop_front();
  if (entry.verdict == kDeadEndVerdict) return;

  const bool is_record = entry.reward > history.best.reward;
  if (is_record) history.best = entry;
  if (!entry.proposed.empty()) {
    ++trials_;
    records_ += is_record ? 1 : 0;
  }
  // Questions then go to each tree as often as trials do.
  if (history.best.reward > 0) latest_tree_ = entry.tree;
  --results_until_question_;
}

void Adviser::Poll(Forest& forest) {
  if (!reply_.valid()) {
    const bool due = results_until_question_ <= 0 && !latest_tree_.empty();
    if (due && failures_in_a_row_ < kMostFailuresInARow) Ask();
    return;
  }
  if (reply_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  results_until_question_ = kResultsBetweenQuestions;
  if (const absl::StatusOr<std::string> reply = reply_.get(); reply.ok()) {
    failures_in_a_row_ = 0;
    Follow(*reply, forest);
  } else {
    const bool is_last = ++failures_in_a_row_ == kMostFailuresInARow;
    log_ << "warning: no advice from the language model: " << reply.status().message()
         << (is_last ? ". It will not be asked again.\n" : "\n");
  }
}

void Adviser::Ask() {
  ++questions_;
  asked_about_ = latest_tree_;
  std::packaged_task<absl::StatusOr<std::string>(const std::stop_token&)> question(
      std::bind_front(chat_, PromptFor(space_.problem, histories_[asked_about_])));
  reply_ = question.get_future();
  asking_ = std::jthread(std::move(question));
}

void Adviser::Follow(const std::string& reply, Forest& forest) {
  ++answers_;
  const auto tree = std::ranges::find(trees_, asked_about_, &Ranking::Name);
  TreeHistory& history = histories_[asked_about_];
  const std::vector<std::string> moves = MovesIn(reply);
  Amendment amendment = Amend(*space_.RootOf(*tree), history.best.line, moves);
  moves_ += moves.size();
  refused_ += amendment.refusals.size();
  history.refusals = std::move(amendment.refusals);
  if (amendment.made.empty()) return;
  forest.Dictate(static_cast<int>(tree - trees_.begin()), std::move(amendment.path),
                 absl::StrJoin(amendment.made, "; "));
}

std::string Adviser::Summary() const {
  return absl::StrFormat(
      "The language model answered %d of %d questions, with %d moves. Refused: %d. New trials: %d, "
      "of which %d beat their tree's best.",
      answers_, questions_, moves_, refused_, trials_, records_);
}

}  // namespace lora::mcts
