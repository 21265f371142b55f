// Finds a search's own entries in a journal that other runs may have written to as well.

#ifndef MCTS_REPORT_OWN_RUN_H_
#define MCTS_REPORT_OWN_RUN_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "mcts/journal.h"
#include "mcts/standings.h"

namespace lora::mcts {

// The entries of the run that holds most of the trials of `trees`, and of several such the one that
// wrote last. None if there were no trials.
absl::StatusOr<std::vector<JournalEntry>> ReadOwnRun(const std::filesystem::path& work_dir,
                                                     const std::vector<Standings>& trees);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_OWN_RUN_H_
