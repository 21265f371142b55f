#include "profiler/compile/disk_room.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "profiler/compile/process.h"

namespace lora::profiler {
namespace {

constexpr off_t kNeededMiB = 16;

// Takes the room and gives it back, since free space says nothing of quotas and limits.
int TryToReserve(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "room";
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (file.number() < 0) return errno;
  unlink(path.c_str());
  return posix_fallocate(file.number(), 0, kNeededMiB << 20);
}

}  // namespace

absl::Status CheckRoom(const std::filesystem::path& folder, const std::string& output) {
  const int error = TryToReserve(folder);
  for (const int no_room : {ENOSPC, EDQUOT, EFBIG}) {
    if (error != no_room && !absl::StrContains(output, std::strerror(no_room))) continue;
    return absl::UnavailableError(absl::StrCat("cannot write in ", folder.string(), ": ",
                                               std::strerror(no_room), "; compiling needs ",
                                               kNeededMiB, " MiB there"));
  }
  return absl::OkStatus();
}

}  // namespace lora::profiler
