#include "mcts/study/replay.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "ir/status.h"
#include "mcts/search/tree.h"
#include "transforms/priors/amount.h"
#include "transforms/space.h"

namespace lora::mcts {
namespace {

constexpr char kCure[] = "; measure it in full with --subspace, which a rerun resumes";

// None if the choice declines its pass. A journal may hold any label.
double AmountOf(const std::string& text) {
  const absl::StatusOr<std::vector<transforms::Label>> labels = transforms::ParseLabels(text);
  return !labels.ok() || labels->front().declines ? 0 : Amount(labels->front().move);
}

}  // namespace

class Recording::Position final : public State {
 public:
  Position(const std::vector<Fork>& forks, int index) : forks_(forks), here_(forks[index]) {}

  Decision Next() const override {
    Decision decision;
    for (const int child : here_.children) {
      const Fork& fork = forks_[child];
      decision.name = fork.answer.decision;
      decision.choices.push_back(
          {fork.answer.label, fork.prior, std::make_unique<Position>(forks_, child), fork.amount});
    }
    return decision;
  }

  absl::StatusOr<std::string> Finish() override {
    if (here_.key.empty()) return Refusal("a dead end");
    return here_.key;
  }

 private:
  const std::vector<Fork>& forks_;
  const Fork& here_;
};

absl::StatusOr<Recording> Recording::Of(const Entries& entries) {
  Recording recording;
  for (const JournalEntry& entry : entries) {
    if (entry.is_final) continue;
    if (entry.tree != entries[0].tree) {
      return Invalid("the run has the trees ", entries[0].tree, " and ", entry.tree,
                     ", and a replay takes one");
    }
    if (entry.priors.size() != entry.line.size()) return Invalid("the run had no --subspace");
    recording.Add(entry);
  }
  LORA_RETURN_IF_ERROR(recording.CheckWhole());
  // The order in which they happened to be measured must not break ties.
  for (Fork& fork : recording.forks_) {
    std::ranges::sort(fork.children, {},
                      [&](int child) { return recording.forks_[child].answer.label; });
  }
  return recording;
}

void Recording::Add(const JournalEntry& entry) {
  int here = 0;
  for (size_t depth = 0; depth < entry.line.size(); ++depth) {
    std::vector<int>& children = forks_[here].children;
    const auto known = std::ranges::find(children, entry.line[depth],
                                         [&](int child) { return forks_[child].answer; });
    if (known != children.end()) {
      here = *known;
      continue;
    }
    here = children.emplace_back(forks_.size());
    forks_.push_back({entry.line[depth], entry.priors[depth], AmountOf(entry.line[depth].label)});
  }
  forks_[here].key = entry.hash;
  if (const auto verdict = profiler::ParseVerdict(entry.verdict)) {
    results_[entry.hash] = {
        .verdict = *verdict, .timings = entry.timings, .counters = entry.counters};
  }
}

// A decision's priors sum to 1, so a choice that no path took leaves a gap.
absl::Status Recording::CheckWhole() const {
  if (BestSpeedup(results_) == 0) return Invalid("no trial of the run passed");
  for (const Fork& fork : forks_) {
    double total = 0;
    for (const int child : fork.children) total += forks_[child].prior;
    if (!fork.children.empty() && total < 1 - 1e-9) {
      return Refusal("the journal lacks a choice of ", forks_[fork.children[0]].answer.decision,
                     " after `", fork.answer.label, "`", kCure);
    }
    if (!fork.key.empty() && !results_.contains(fork.key)) {
      return Refusal("the journal lacks the result of program ", fork.key, kCure);
    }
  }
  return absl::OkStatus();
}

std::vector<double> Recording::Replay(const SearchOptions& options, const Scoring& scoring,
                                      const ValueModel& warm_start, int trials) const {
  Tree tree(std::make_unique<Position>(forks_, 0), options);
  tree.WarmStart(warm_start);
  OrderedSearch search(std::move(tree), scoring, trials);
  search.Advance(results_);
  return search.curve();
}

}  // namespace lora::mcts
