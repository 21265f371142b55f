// Joins the search to the profiler, and enters every result in the standings and the journal.

#ifndef MCTS_TRIAL_RUNNER_H_
#define MCTS_TRIAL_RUNNER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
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
              std::filesystem::path work_dir, uint64_t seed);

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
  std::string run_;
  std::map<int64_t, Flight> flights_;  // By ticket.
};

}  // namespace lora::mcts

#endif  // MCTS_TRIAL_RUNNER_H_
