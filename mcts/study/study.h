// Searches that repeat exactly, on measurements that they share. docs/study.md has their JSON.

#ifndef MCTS_STUDY_STUDY_H_
#define MCTS_STUDY_STUDY_H_

#include "mcts/tuner/tuning_run.h"

namespace lora::mcts {

// Searches one problem with each strategy and several seeds. No program is measured twice, since
// all share the work folder's journal. So a study that was cut short goes on where it was.
absl::Status PrintStudy(const ir::Problem& problem, const TuningOptions& options, int seeds,
                        profiler::Profiler& profiler, const Clock& clock, std::ostream& out);

// Searches a subspace that was measured in full, from its journal alone.
absl::Status PrintReplay(const std::filesystem::path& journal, const TuningOptions& options,
                         int seeds, std::ostream& out);

}  // namespace lora::mcts

#endif  // MCTS_STUDY_STUDY_H_
