// A private folder that is removed at the end of a run, or by a later run if this one is killed.

#ifndef PROFILER_COMPILE_WORK_FOLDER_H_
#define PROFILER_COMPILE_WORK_FOLDER_H_

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "profiler/compile/process.h"

namespace lora::profiler {

class WorkFolder {
 public:
  // Also removes the work folders in `parent` that no living process holds.
  static absl::StatusOr<std::unique_ptr<WorkFolder>> Create(const std::filesystem::path& parent);
  ~WorkFolder();

  const std::filesystem::path& path() const { return path_; }  // Absolute.

  absl::StatusOr<std::filesystem::path> Subfolder(const std::string& name) const;

 private:
  WorkFolder(std::filesystem::path path, Descriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  Descriptor lock_;  // The kernel lets go of it when we die, so it is never stale.
};

}  // namespace lora::profiler

#endif  // PROFILER_COMPILE_WORK_FOLDER_H_
