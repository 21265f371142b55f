// A run's entries, sorted into its trees.

#ifndef MCTS_REPORT_ATTEMPTS_H_
#define MCTS_REPORT_ATTEMPTS_H_

#include <string>
#include <vector>

#include "mcts/store/journal.h"

namespace lora::mcts {

// A finished path. Both point into the run's entries.
struct Attempt {
  const JournalEntry* entry = nullptr;
  const JournalEntry* outcome = nullptr;  // The same, or the trial that a merged path shares.
  double seconds = 0;                     // Goes on counting where a resumed run starts again at 0.

  bool passed() const { return outcome->reward > 0; }
  // Whether it was compiled and checked, unlike a dead end or a merged path.
  bool IsTrial() const;
};

struct TreeRecord {
  std::string name;
  std::vector<Attempt> attempts;               // In the order in which they finished. Never empty.
  std::vector<const JournalEntry*> retimings;  // Of its finalists.

  const JournalEntry& first() const { return *attempts[0].entry; }
  // The trial of the emitted text with that hash; null if there was none.
  const JournalEntry* TrialOf(const std::string& hash) const;
};

std::vector<TreeRecord> SortIntoTrees(const Entries& entries);

// Whether `answer` makes a move, rather than declining to.
bool IsMove(const Answer& answer);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_ATTEMPTS_H_
