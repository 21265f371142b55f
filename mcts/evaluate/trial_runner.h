// Joins the search to the profiler, and enters every result in the ranking and the journal.

#ifndef MCTS_EVALUATE_TRIAL_RUNNER_H_
#define MCTS_EVALUATE_TRIAL_RUNNER_H_

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <ostream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "mcts/evaluate/ranking.h"
#include "mcts/evaluate/trial_rules.h"
#include "mcts/search/forest.h"
#include "mcts/store/journal.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// Nothing unless `entry` is a trial's, and if it passed, was timed at just the sizes of `workload`.
std::optional<profiler::Result> ResultOf(const JournalEntry& entry,
                                         const std::vector<int64_t>& workload);

struct RunSettings {
  std::filesystem::path work_dir;
  uint64_t seed = 0;
  std::string command;
  TrialRules rules;
  bool records_priors = false;
  std::string problem;
  std::function<void(const JournalEntry&)> listener = [](const JournalEntry&) {};  // Of each path.
};

// Its proposals' states must be ScheduleStates, and tree numbers index `trees`.
class TrialRunner final : public Evaluator {
 public:
  TrialRunner(profiler::Profiler& profiler, std::vector<Ranking>& trees, const Clock& clock,
              RunSettings settings, std::ostream& log);

  // Takes up the last run of the command, if that never ended: has `forest` retrace its trials,
  // whose results will then come from the journal if this release wrote them. Gives their number.
  absl::StatusOr<int> Resume(Forest& forest);
  // Closes the run in the journal, so that the next starts afresh.
  absl::Status End() const;
  // How many trials have had their results from the journal.
  int recalled() const { return recalled_; }
  const std::string& run() const { return run_.run; }
  // The verdict and cause of the first trial that failed; empty if none did.
  const std::string& first_failure() const { return first_failure_; }

  int Capacity() const override { return profiler_.Capacity(); }
  void Submit(int64_t ticket, int tree, const Proposal& trial) override;
  absl::Status Skip(int tree, const Proposal& proposal) override;
  absl::StatusOr<std::optional<Evaluation>> Await(absl::Duration timeout) override;

  // Times the shortlists of one class's trees against each other, at its quoted sizes.
  absl::Status RetimeFinalists(const SizeClass& size_class, absl::Duration timeout);

 private:
  struct Flight {
    int tree = 0;
    Proposal proposal;
    Contender contender;
    bool confirming = false;  // `contender` has its first result, and awaits a second.
  };

  // Takes in a result of `flight`. False if it then has to be measured once more.
  bool Land(int64_t ticket, Flight& flight, profiler::Result result);
  // Fails once there is no point in going on.
  absl::Status Tally(int64_t ticket, const JournalEntry& trial);
  Feedback FeedbackOf(int tree, const profiler::Result& result) const;

  JournalEntry EntryOf(int tree, const Proposal& proposal, const Contender& contender) const;

  profiler::Profiler& profiler_;
  std::vector<Ranking>& trees_;
  const Clock& clock_;
  const RunSettings settings_;
  std::ostream& log_;
  bool counters_denied_ = false;
  JournalEntry run_;  // What all of its entries share.
  // What the resumed run measured, by tree and emitted text.
  std::map<std::pair<int, std::string>, profiler::Result> stored_;
  std::deque<Evaluation> known_;  // Trials that are stored, and wait to be handed out.
  int recalled_ = 0;
  bool any_compiled_ = false;
  std::set<int64_t> first_tickets_;
  size_t failed_compiles_ = 0;  // Among those.
  std::string first_failure_;
  std::map<int64_t, Flight> flights_;  // By ticket.
};

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_TRIAL_RUNNER_H_
