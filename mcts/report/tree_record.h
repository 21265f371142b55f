// A run's trees, rebuilt from its entries, into which all of this points.

#ifndef MCTS_REPORT_TREE_RECORD_H_
#define MCTS_REPORT_TREE_RECORD_H_

#include "mcts/store/journal.h"

namespace lora::mcts {

// A finished path.
struct Attempt {
  const JournalEntry* entry = nullptr;
  const JournalEntry* outcome = nullptr;  // The same, or the trial that a merged path shares.
  double seconds = 0;                     // Goes on counting where a resumed run starts again at 0.
};

struct Branch {
  Answer answer;     // The one that leads here. At a root, its label is the tree's name.
  double prior = 0;  // Of that answer, if the run recorded it.
  int visits = 0;
  // The best trial below; if none passed, the most telling failure.
  const JournalEntry* outcome = nullptr;
  const JournalEntry* leaf = nullptr;  // The entry whose path ends here.
  std::vector<Branch> children;        // Best first.

  const std::string& move() const { return answer.label; }
  bool passed() const { return outcome->reward > 0; }
  double MeanMs() const;
};

struct TreeRecord {
  std::vector<Attempt> attempts;               // In the order in which they finished. Never empty.
  std::vector<const JournalEntry*> retimings;  // Of its finalists.

  const JournalEntry& first() const { return *attempts[0].entry; }
  // The trial of the emitted text with that hash; null if there was none.
  const JournalEntry* TrialOf(const std::string& hash) const;
  Branch Root() const;
};

std::vector<TreeRecord> SortIntoTrees(const Entries& entries);

// Whether `answer` makes a move, rather than declining to.
inline bool IsMove(const Answer& answer) { return answer.label != "no " + answer.decision; }

}  // namespace lora::mcts

#endif  // MCTS_REPORT_TREE_RECORD_H_
