// Changes some choices of a path, and keeps the others as far as they still fit.

#ifndef MCTS_ADVICE_AMEND_H_
#define MCTS_ADVICE_AMEND_H_

#include "mcts/evaluate/schedule_state.h"

namespace lora::mcts {

struct Amendment {
  Path path;                          // To a finished schedule.
  std::vector<std::string> made;      // The changes that are on it, and were not on the old path.
  std::vector<std::string> refusals;  // Why each change that is not on it is not.
};

// `changes` are labels, such as "pipeline(main, stages=5)" or "no unroll(main)", and need not be
// offered or even valid. Of two for one decision the later counts. A decision that has no answer
// takes its likeliest choice.
Amendment Amend(const ScheduleState& root, const Path& path,
                const std::vector<std::string>& changes);

}  // namespace lora::mcts

#endif  // MCTS_ADVICE_AMEND_H_
