// --study: searches one problem with each strategy and several seeds. No program is measured twice,
// since all share the work folder's journal. So a study that was cut short goes on where it was.

#ifndef MCTS_CLI_STUDY_H_
#define MCTS_CLI_STUDY_H_

#include <ostream>

#include "absl/status/status.h"
#include "mcts/cli/flags.h"
#include "mcts/search/clock.h"

namespace lora::mcts {

// Prints JSON, which docs/study.md describes.
absl::Status PrintStudy(const ir::Problem& problem, const Flags& flags,
                        profiler::Profiler& profiler, const Clock& clock, std::ostream& out);

}  // namespace lora::mcts

#endif  // MCTS_CLI_STUDY_H_
