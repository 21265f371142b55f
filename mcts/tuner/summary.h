// A tuning run's progress and results, for people.

#ifndef MCTS_TUNER_SUMMARY_H_
#define MCTS_TUNER_SUMMARY_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "mcts/tuner/tuning_run.h"

namespace lora::mcts {

int CountTrials(const std::vector<Ranking>& trees);

// The trials so far, and the best speedup in the heaviest class of each mode.
std::string ProgressLine(const TuningReport& report, absl::Duration elapsed);

// A row for each tree, with its speedup on each timed family; the rate of trials, and where the
// file went.
std::string Summary(const TuningReport& report);

}  // namespace lora::mcts

#endif  // MCTS_TUNER_SUMMARY_H_
