// What each choice of a winning path gained, and why. Only finished schedules are measured, so a
// gain compares two trials: the winner and the nearest that chose otherwise, or, if those differ
// elsewhere too, another pair that does not.

#ifndef MCTS_REPORT_GAINS_H_
#define MCTS_REPORT_GAINS_H_

#include "mcts/report/tree_record.h"

namespace lora::mcts {

// The nearest path that gave one other answer to a decision.
struct Rival {
  Answer answer;
  const JournalEntry* outcome = nullptr;  // A failure only if no path with that answer passed.
  const JournalEntry* base = nullptr;     // The pair's other trial, with the winner's answer.
  // What else it did differently. To decline a move and never to be offered it are the same.
  std::vector<std::string> other_differences;
  std::optional<double> gain;  // The base's speed over the rival's, less 1.
};

struct Reading {
  std::string name;
  std::string rival;  // Empty if it was not read.
  std::string winner;
  // How much the change tells. 0 unless both were read, and differ enough to be a cause.
  double weight = 0;
};

// The launch and the counters of the kernel that a move changed.
struct Evidence {
  std::string kernel;  // Empty if the winner lists none.
  std::string family;  // Of the inputs that the readings are for.
  bool has_both_counters = false;
  std::vector<Reading> readings;

  // The few most telling changes, such as "bank conflicts 41% → 2%".
  std::vector<std::string> Highlights() const;
};

// One decision of a winning path.
struct Step {
  Answer answer;
  // One for each other answer that was tried. Those that passed come first, by nearness; then the
  // winner's own rivals, one that declined the move, and the fastest.
  std::vector<Rival> rivals;
  Evidence evidence;  // Against the yardstick.

  // The rival that the step's gain is taken against; null if none passed.
  const Rival* Yardstick() const {
    return !rivals.empty() && rivals[0].gain ? rivals.data() : nullptr;
  }
};

std::vector<Step> StepsOf(const TreeRecord& tree, const JournalEntry& winner);

// Compares the kernel of the step that `decision` names, or failing that the winner's longest, at
// the first size, on the first family that gives that kernel work. Counters are read on the first
// family alone, and so are left out for a kernel that idles there.
Evidence Compare(const JournalEntry& rival, const JournalEntry& winner,
                 const std::string& decision);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_GAINS_H_
