// What each choice of a winning path gained. Only finished schedules are measured, so a gain
// compares two trials: the winner and the nearest that chose otherwise, or, if those differ
// elsewhere too, another pair that does not.

#ifndef MCTS_REPORT_RIVALS_H_
#define MCTS_REPORT_RIVALS_H_

#include <optional>
#include <string>
#include <vector>

#include "mcts/report/attempts.h"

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

// For each decision of `winner`, a rival for each other answer that was tried. Those that passed
// come first, by nearness; then the winner's own rivals, one that declined the move, and the
// fastest.
std::vector<std::vector<Rival>> FindRivals(const TreeRecord& tree, const JournalEntry& winner);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_RIVALS_H_
