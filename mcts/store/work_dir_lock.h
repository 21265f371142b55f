// Keeps runs that share a work folder, or an output, out of each other's way. The kernel drops a
// lock with its holder, so a killed run leaves none. A file system without locks gives no
// protection.

#ifndef MCTS_STORE_WORK_DIR_LOCK_H_
#define MCTS_STORE_WORK_DIR_LOCK_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "profiler/compile/process.h"

namespace lora::mcts {

// Each lock lasts as long as its descriptor.

// For a whole search. Fails, naming the process, if another search or `run.sh` has the folder. If
// LORA_LOCKED_WORK_DIR names it, then the `run.sh` that has it is the caller's own.
absl::StatusOr<profiler::Descriptor> LockForSearch(const std::filesystem::path& work_dir);

// For reading the output, judging it and replacing it, which runs with any work folder may do.
// Waits its turn. It locks the output's folder, since the file itself is replaced, and makes it if
// need be.
profiler::Descriptor LockForPublishing(const std::filesystem::path& out);

}  // namespace lora::mcts

#endif  // MCTS_STORE_WORK_DIR_LOCK_H_
