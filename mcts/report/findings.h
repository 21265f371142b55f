// All that a report says of one run. It points into the run's entries.

#ifndef MCTS_REPORT_FINDINGS_H_
#define MCTS_REPORT_FINDINGS_H_

#include <optional>
#include <string>
#include <vector>

#include "mcts/report/attempts.h"
#include "mcts/report/evidence.h"
#include "mcts/report/failures.h"
#include "mcts/report/rivals.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

// One decision of a winning path.
struct Step {
  Answer answer;
  std::vector<Rival> rivals;
  Evidence evidence;  // Against the yardstick.

  // The rival that the step's gain is taken against; null if none passed.
  const Rival* Yardstick() const;
};

struct Winner {
  const JournalEntry* trial = nullptr;
  const JournalEntry* result = nullptr;  // Its retiming if it had one, and otherwise its trial.
  std::vector<Step> steps;
  std::vector<profiler::Counters> counters;  // Empty if they were not read.

  // The kernels' utilisation, weighed by their times. Nothing without counters.
  std::optional<double> ShareOfLimit() const;
};

struct TreeFindings {
  TreeRecord record;
  int trials = 0;
  int failed = 0;
  std::optional<double> first_speedup;  // Of the first trial that passed.
  std::optional<Winner> winner;
  bool leads = false;  // It has the fastest winner in its mode's most searched class.
};

struct Findings {
  const JournalEntry* run = nullptr;  // Any entry, for the platform. Null if there is no tree.
  std::vector<TreeFindings> trees;    // By mode, then the most searched class, then the fastest.
  std::vector<FailureKind> failures;
  int trials = 0;
  int failed = 0;
  int dead_ends = 0;
  int merged = 0;
  double seconds = 0;
  // The median change of a finalist's speedup when it was timed again, as a fraction.
  std::optional<double> noise;

  bool measured() const { return run != nullptr && !run->gpu.empty(); }
  std::vector<const TreeFindings*> LeadersFirst() const;
  // Where the figures come from, in a sentence.
  std::string Provenance() const;
  // Why a winner has no counters, in a sentence.
  std::string WhyNoCounters() const;
};

// `entries` are those of one run, and may be none.
Findings Examine(const Entries& entries);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_FINDINGS_H_
