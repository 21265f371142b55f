#include "profiler/compile/work_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <system_error>

#include "ir/status.h"

namespace lora::profiler {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "lora-candidates-";
constexpr std::string_view kUnique = "XXXXXX";

absl::Status CannotMake(const fs::path& folder, const std::error_code& error) {
  return Invalid("cannot make the work folder ", folder.string(), ": ", error.message());
}

// Nothing if another holds the lock, or if the file system has no locks.
std::optional<Descriptor> TryLock(const fs::path& folder) {
  Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (lock.number() < 0 || flock(lock.number(), LOCK_EX | LOCK_NB) != 0) return std::nullopt;
  return lock;
}

// A folder is locked before anything is put in it, so an empty one may be about to be.
void RemoveAbandoned(const fs::path& parent) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix) || name.size() != kPrefix.size() + kUnique.size()) continue;
    if (fs::is_empty(entry.path(), ignored)) continue;
    if (const auto lock = TryLock(entry.path())) fs::remove_all(entry.path(), ignored);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkFolder>> WorkFolder::Create(const fs::path& parent) {
  std::error_code error;
  fs::create_directories(parent, error);
  if (error) return CannotMake(parent, error);
  RemoveAbandoned(parent);

  std::string path = fs::absolute(parent) / kPrefix;
  path += kUnique;
  if (mkdtemp(path.data()) == nullptr) return CannotMake(path, {errno, std::generic_category()});
  return std::unique_ptr<WorkFolder>(new WorkFolder(path, TryLock(path).value_or(Descriptor())));
}

WorkFolder::~WorkFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

absl::StatusOr<fs::path> WorkFolder::Subfolder(const std::string& name) const {
  fs::path folder = path_ / name;
  std::error_code error;
  fs::create_directory(folder, error);
  if (error) return CannotMake(folder, error);
  return folder;
}

}  // namespace lora::profiler
