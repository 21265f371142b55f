#include "mcts/store/work_dir_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "mcts/store/files.h"

namespace lora::mcts {

absl::StatusOr<profiler::Descriptor> LockForSearch(const std::filesystem::path& work_dir) {
  std::error_code error;
  const char* ours = std::getenv("LORA_LOCKED_WORK_DIR");
  if (ours != nullptr && equivalent(work_dir, ours, error)) return profiler::Descriptor();
  create_directories(work_dir, error);
  if (error)
    return Invalid("cannot make the work folder ", work_dir.string(), ": ", error.message());
  const std::filesystem::path path = work_dir / "search.lock";
  profiler::Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.number() < 0) return FileError("write", path);
  // A run that was killed a moment ago may not be gone yet.
  const absl::Time deadline = absl::Now() + absl::Seconds(3);
  while (flock(lock.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    absl::SleepFor(absl::Milliseconds(50));
    if (absl::Now() < deadline) continue;
    int holder = 0;
    const bool is_known = absl::SimpleAtoi(ReadFile(path).value_or(""), &holder);
    return Refusal(work_dir.string(), " is in use by another run",
                   is_known ? absl::StrCat(" (process ", holder, ")") : "",
                   "; wait for it to end, or give this one its own --work-dir and --out");
  }
  // Only for that message, so a full disk may prevent it.
  if (ftruncate(lock.number(), 0) == 0) dprintf(lock.number(), "%d\n", getpid());
  return lock;
}

profiler::Descriptor LockForPublishing(const std::filesystem::path& out) {
  std::error_code ignored;  // Writing the output reports it.
  const std::filesystem::path folder = absolute(FollowLinks(out), ignored).parent_path();
  create_directories(folder, ignored);
  profiler::Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  flock(lock.number(), LOCK_EX);
  return lock;
}

}  // namespace lora::mcts
