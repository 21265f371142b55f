// All that a report says of one run. It points into the run's entries.

#ifndef MCTS_REPORT_FINDINGS_H_
#define MCTS_REPORT_FINDINGS_H_

#include "mcts/report/gains.h"

namespace lora::mcts {

struct Winner {
  const JournalEntry* trial = nullptr;
  const JournalEntry* result = nullptr;  // Its retiming if it had one, and otherwise its trial.
  std::vector<Step> steps;
  std::vector<profiler::Counters> counters;  // Empty if they were not read.
};

struct TreeFindings : TreeRecord {
  int trials = 0;
  int failed = 0;
  double first_speedup = 0;  // Of the first trial that passed.
  std::optional<Winner> winner;
  bool leads = false;  // It has the fastest winner in its mode's most searched class.
};

// Failures of one verdict. Dead ends and finalists count too.
struct FailureKind {
  std::string verdict;
  std::string meaning;
  int count = 0;
  // How many have a message that differs from an example's only in its numbers. Commonest first.
  std::vector<std::pair<int, const JournalEntry*>> causes;
};

struct Findings {
  const JournalEntry* run = nullptr;  // Any entry, for the platform. Null if there is no tree.
  std::vector<TreeFindings> trees;    // By mode, then the most searched class, then the fastest.
  std::vector<FailureKind> failures;  // The commonest first.
  int trials = 0;
  int failed = 0;
  int dead_ends = 0;
  int merged = 0;
  double seconds = 0;
  // The median change of a finalist's speedup when it was timed again, as a fraction.
  std::optional<double> noise;

  bool measured() const { return run != nullptr && !run->gpu.empty(); }
  // Where the figures come from, in a sentence.
  std::string Provenance() const;
  // Why a winner has no counters, in a sentence.
  std::string WhyNoCounters() const;
};

// `entries` are those of one run, and may be none.
Findings Examine(const Entries& entries);

// What the trial's plan does, in a sentence. It holds no text of the journal's but names of steps,
// which are identifiers and stand in backticks. Empty if this build cannot read the trace.
std::string DescribePlan(const JournalEntry& trial);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_FINDINGS_H_
