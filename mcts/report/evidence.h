// Why one plan beats another: the launch and the counters of the kernel that a move changed.

#ifndef MCTS_REPORT_EVIDENCE_H_
#define MCTS_REPORT_EVIDENCE_H_

#include <string>
#include <vector>

#include "mcts/store/journal.h"

namespace lora::mcts {

struct Reading {
  std::string name;
  std::string rival;  // Empty if it was not read. So is `winner`.
  std::string winner;
  // How much the change tells. 0 unless both were read, and differ enough to be a cause.
  double weight = 0;
};

struct Evidence {
  std::string kernel;  // Empty if the winner lists none.
  std::string family;  // Of the inputs that the readings are for.
  std::vector<Reading> launch;
  std::vector<Reading> counters;  // Empty if neither plan has them.

  // The few most telling changes, such as "bank conflicts 41% → 2%".
  std::vector<std::string> Highlights() const;
  bool HasBothCounters() const {
    return !counters.empty() && !counters[0].rival.empty() && !counters[0].winner.empty();
  }
};

// Compares the kernel of the step that `decision` names, or failing that the winner's longest, at
// the first size, on the first family that gives that kernel work. Counters are read on the first
// family alone, and so are left out for a kernel that idles there.
Evidence Compare(const JournalEntry& rival, const JournalEntry& winner,
                 const std::string& decision);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_EVIDENCE_H_
