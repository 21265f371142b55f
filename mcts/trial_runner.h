// Joins the search to the profiler, and enters every result in the standings and the journal.

#ifndef MCTS_TRIAL_RUNNER_H_
#define MCTS_TRIAL_RUNNER_H_

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "mcts/journal.h"
#include "mcts/search/forest.h"
#include "mcts/standings.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// Its proposals' states must be ScheduleStates, and tree numbers index `trees`.
class TrialRunner final : public Evaluator {
 public:
  TrialRunner(profiler::Profiler& profiler, std::vector<Standings>& trees, const Clock& clock,
              std::filesystem::path work_dir, uint64_t seed, std::string command);

  // Takes up the last run of the command, if that never ended: has `forest` retrace its trials,
  // whose results will then come from the journal. Gives their number.
  absl::StatusOr<int> Resume(Forest& forest);
  // Closes the run in the journal, so that the next starts afresh.
  absl::Status End() const;
  // How many trials have had their results from the journal.
  int recalled() const { return recalled_; }

  int Capacity() const override { return profiler_.Capacity(); }
  void Submit(int64_t ticket, int tree, const Proposal& trial) override;
  absl::Status Skip(int tree, const Proposal& proposal) override;
  absl::StatusOr<std::optional<Evaluation>> Await(absl::Duration timeout) override;

  // Times the shortlists of one class's trees against each other, at its quoted sizes.
  absl::Status RetimeFinalists(const SizeClass& size_class, absl::Duration timeout);

 private:
  struct Flight {
    int tree = 0;
    Line line;
    Contender contender;
  };

  JournalEntry EntryFor(const Standings& tree, const Contender& contender) const;

  profiler::Profiler& profiler_;
  std::vector<Standings>& trees_;
  const Clock& clock_;
  std::filesystem::path work_dir_;
  uint64_t seed_;
  std::string command_;
  std::string run_;
  // What the resumed run measured, by tree and emitted text.
  std::map<std::pair<int, std::string>, profiler::Result> stored_;
  std::deque<Evaluation> known_;  // Trials that are stored, and wait to be handed out.
  int recalled_ = 0;
  std::map<int64_t, Flight> flights_;  // By ticket.
};

}  // namespace lora::mcts

#endif  // MCTS_TRIAL_RUNNER_H_
