// Keeps runs that share a work folder out of each other's way. The kernel drops a lock with its
// holder, so a killed run leaves none. A file system without locks gives no protection.

#ifndef MCTS_WORK_DIR_LOCK_H_
#define MCTS_WORK_DIR_LOCK_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "profiler/process.h"

namespace lora::mcts {

// Each lock lasts as long as its descriptor.

// For a whole search. Fails, naming the process, if another search or `run.sh` has the folder. If
// LORA_LOCKED_WORK_DIR names it, then the `run.sh` that has it is the caller's own.
absl::StatusOr<profiler::Descriptor> LockForSearch(const std::filesystem::path& work_dir);

// For reading the output, judging it and replacing it, which `--apply` may do during a search.
// Waits its turn. A folder that does not exist has no search in it, and is not made.
profiler::Descriptor LockForPublishing(const std::filesystem::path& work_dir);

}  // namespace lora::mcts

#endif  // MCTS_WORK_DIR_LOCK_H_
