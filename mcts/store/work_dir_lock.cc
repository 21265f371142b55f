#include "mcts/store/work_dir_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "mcts/store/files.h"

namespace lora::mcts {
namespace {

namespace fs = std::filesystem;
using profiler::Descriptor;

// A run that was killed a moment ago may not be gone yet.
constexpr absl::Duration kPatience = absl::Seconds(3);
constexpr absl::Duration kPollInterval = absl::Milliseconds(50);

bool IsLockedForUs(const fs::path& work_dir) {
  const char* locked = std::getenv("LORA_LOCKED_WORK_DIR");
  std::error_code ignored;
  return locked != nullptr && fs::equivalent(locked, work_dir, ignored);
}

std::string DescribeHolder(const fs::path& lock) {
  int process = 0;
  if (!absl::SimpleAtoi(ReadFile(lock).value_or(""), &process)) return "another run";
  return absl::StrCat("another run (process ", process, ")");
}

// Only for the message above, so a full disk may prevent it.
void SignLock(const Descriptor& lock) {
  const std::string process = absl::StrCat(getpid(), "\n");
  if (ftruncate(lock.number(), 0) != 0) return;
  std::ignore = write(lock.number(), process.data(), process.size());
}

}  // namespace

absl::StatusOr<Descriptor> LockForSearch(const fs::path& work_dir) {
  if (IsLockedForUs(work_dir)) return Descriptor();
  std::error_code error;
  fs::create_directories(work_dir, error);
  if (error) {
    return Invalid("cannot make the work folder ", work_dir.string(), ": ", error.message());
  }
  const fs::path path = work_dir / "search.lock";
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock.number() < 0) return FileError("write", path);
  const absl::Time deadline = absl::Now() + kPatience;
  while (flock(lock.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (absl::Now() > deadline) {
      return Refusal(work_dir.string(), " is in use by ", DescribeHolder(path),
                     "; wait for it to end, or give this one its own --work-dir and --out");
    }
    absl::SleepFor(kPollInterval);
  }
  SignLock(lock);
  return lock;
}

Descriptor LockForPublishing(const fs::path& out) {
  std::error_code ignored;  // Writing the output reports it.
  const fs::path folder = fs::absolute(FollowLinks(out), ignored).parent_path();
  fs::create_directories(folder, ignored);
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  flock(lock.number(), LOCK_EX);
  return lock;
}

}  // namespace lora::mcts
