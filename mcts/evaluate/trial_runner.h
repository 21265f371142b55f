// Joins the search to the profiler, and enters every result in the ranking and the journal.

#ifndef MCTS_EVALUATE_TRIAL_RUNNER_H_
#define MCTS_EVALUATE_TRIAL_RUNNER_H_

#include <functional>

#include "mcts/evaluate/ranking.h"
#include "mcts/search/forest.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

// What all the entries of a new run share. It is named for the time and the process.
JournalEntry OpenRun(const profiler::Platform& platform, const ir::Problem& problem, uint64_t seed);

// `run`, with all that is known of a plan of that tree but its path and the time.
JournalEntry EntryFor(JournalEntry run, const Ranking& tree, const Contender& plan);

// Nothing unless `entry` is a trial's.
std::optional<profiler::Result> ResultOf(const JournalEntry& entry);
// Whether its result holds for a trial that would be timed at those sizes.
bool IsReusable(const JournalEntry& entry, const std::vector<int64_t>& workload);

struct RunSettings {
  std::filesystem::path work_dir;
  JournalEntry run;
  TrialRules rules;
  bool records_priors = false;
  std::function<void(const JournalEntry&)> listener;  // Of each path.
};

// Its proposals' states must be ScheduleStates, and tree numbers index `trees`.
class TrialRunner final : public Evaluator {
 public:
  TrialRunner(profiler::Profiler& profiler, std::vector<Ranking>& trees, const Clock& clock,
              RunSettings settings, std::ostream& log)
      : profiler_(profiler),
        trees_(trees),
        clock_(clock),
        settings_(std::move(settings)),
        log_(log) {}

  // Takes up the last run of the command, if that never ended: has `forest` retrace its trials,
  // whose results will then come from the journal if this release wrote them. Gives their number.
  absl::StatusOr<int> Resume(Forest& forest);
  // Closes the run in the journal, so that the next starts afresh.
  absl::Status End() const;
  // How many trials have had their results from the journal.
  int recalled() const { return recalled_; }
  const std::string& run() const { return settings_.run.run; }
  // The verdict and cause of the first trial that failed; empty if none did.
  const std::string& first_failure() const { return first_failure_; }

  int Capacity() const override { return profiler_.Capacity(); }
  void Submit(int tree, const Proposal& trial) override;
  absl::Status Skip(int tree, const Proposal& proposal) override;
  absl::StatusOr<std::optional<Evaluation>> Await(absl::Duration timeout) override;

  // Times the shortlists of one class's trees against each other, at its quoted sizes.
  absl::Status RetimeFinalists(const SizeClass& size_class, absl::Duration timeout);

 private:
  struct Flight {
    int tree = 0;
    Proposal proposal;
    Contender plan;
    bool confirming = false;  // `plan` has its first result, and awaits a second.
  };

  // Takes in a result of `flight`. False if it then has to be measured once more.
  bool Land(int64_t ticket, Flight& flight, profiler::Result result);
  JournalEntry EntryOf(const Ranking& tree, const Contender& plan, const Proposal& proposal) const;

  profiler::Profiler& profiler_;
  std::vector<Ranking>& trees_;
  Clock clock_;
  RunSettings settings_;
  std::ostream& log_;
  std::map<int64_t, Flight> flights_;  // By ticket.
  int64_t next_ticket_ = 0;
  bool counters_denied_ = false;
  // What the resumed run measured, by tree and emitted text, and the tickets that it has answered.
  std::map<std::pair<int, std::string>, profiler::Result> stored_;
  std::deque<int64_t> answered_;
  int recalled_ = 0;
  bool any_compiled_ = false;
  int first_landed_ = 0;  // How many of the first tickets after the recalled ones have come back.
  std::string first_failure_;
};

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_TRIAL_RUNNER_H_
