// The trials of other runs, as experience for a new tree.

#ifndef MCTS_EVALUATE_WARM_START_H_
#define MCTS_EVALUATE_WARM_START_H_

#include "mcts/search/statistics.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

// The trials in those journals. Fails if one cannot be read, or holds none.
absl::StatusOr<Entries> ReadTrials(const std::vector<std::filesystem::path>& paths,
                                   std::ostream& log);

// The latest that a GPU has measured of `problem` in the work folder; none if they cannot be read.
Entries ReadOwnTrials(const std::filesystem::path& work_dir, const std::string& problem);

// For the tree that `tree` is an entry of, from the trees of its kind and mode, whatever their
// sizes, GPU and toolchain. Empty if there are none.
Experience ExperienceFor(const Entries& trials, const JournalEntry& tree);

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_WARM_START_H_
