// Child processes that never outlive this one, however it ends.
//
// Each command gets a process group of its own, led by a shell that waits on a pipe from us. When
// the pipe closes, which even kill -9 brings about, the shell kills the group: the command and
// whatever it started.

#ifndef PROFILER_COMPILE_PROCESS_H_
#define PROFILER_COMPILE_PROCESS_H_

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace lora::profiler {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

struct Command {
  std::vector<std::string> arguments;  // The first is the program's absolute path.
  std::filesystem::path folder;        // Its working folder and TMPDIR. Output is logged there.
  std::map<std::string, std::string> environment;  // Changes to ours; an empty value removes.
  bool background = false;                         // Yields the CPU to other work.
  std::optional<int> channel;  // The descriptor at which it reads and writes lines, if it does.
};

struct Exit {
  bool success = false;
  std::string description;  // "exited with status 1" or "was killed by signal 11 (...)".
};

// Waits fail with DeadlineExceeded after `deadline`, and with Cancelled once `stop` is requested.
class Process {
 public:
  static absl::StatusOr<std::unique_ptr<Process>> Start(const Command& command);
  ~Process();  // Kills the group.

  absl::StatusOr<Exit> Wait(absl::Time deadline, const std::stop_token& stop = {});

  // These fail with Unavailable once the command has closed its channel.
  absl::Status WriteLine(const std::string& line);
  absl::StatusOr<std::string> ReadLine(absl::Time deadline, const std::stop_token& stop = {});

  // Its standard output and error so far.
  std::string Output() const;

 private:
  Process() = default;

  pid_t watcher_ = 0;
  pid_t child_ = 0;
  std::optional<Exit> exit_;
  Descriptor lifeline_;
  Descriptor channel_;
  std::string unread_;
  std::filesystem::path log_;
};

}  // namespace lora::profiler

#endif  // PROFILER_COMPILE_PROCESS_H_
