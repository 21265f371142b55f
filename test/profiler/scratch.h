// Workers, temporary folders and small scripts for the profiler's tests.

#ifndef TEST_PROFILER_SCRATCH_H_
#define TEST_PROFILER_SCRATCH_H_

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>

#include "absl/time/clock.h"
#include "profiler/compile/process.h"

namespace lora::test {

inline constexpr char kFakeWorker[] = LORA_SOURCE_DIR "/test/profiler/fake_worker.py";

// Beside the test's own executable.
inline std::filesystem::path RealWorker() {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("lora_worker");
}

// Keeps tests that run in parallel off the GPU, where they would spoil each other's times.
inline profiler::Descriptor LockGpu() {
  profiler::Descriptor lock(open(RealWorker().c_str(), O_RDONLY | O_CLOEXEC));
  flock(lock.number(), LOCK_EX);
  return lock;
}

// Its name has a space, which nothing may mind.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "lora test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
    path_ = name;
  }
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path Script(const std::string& name, const std::string& body) const {
    std::ofstream(path_ / name) << "#!/bin/sh\n" << body << "\n";
    std::filesystem::permissions(path_ / name, std::filesystem::perms::owner_all);
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

inline std::string ReadFile(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

inline bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(30);
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

// The names of the living processes that work in `folder` or below it, a line each.
inline std::string ProcessesIn(const std::filesystem::path& folder) {
  const std::string prefix = std::filesystem::canonical(folder);
  std::string names;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    std::error_code gone;
    if (std::filesystem::read_symlink(process.path() / "cwd", gone).string().starts_with(prefix)) {
      names += ReadFile(process.path() / "comm");
    }
  }
  return names;
}

}  // namespace lora::test

#endif  // TEST_PROFILER_SCRATCH_H_
