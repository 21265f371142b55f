#include "profiler/compile/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string_view>

#include "absl/time/clock.h"
#include "ir/status.h"

namespace lora::profiler {
namespace {

constexpr int kPollMs = 10;
constexpr int kBackgroundNiceness = 10;

absl::Status SystemError(const std::string& action, int error) {
  return absl::UnavailableError(absl::StrCat("cannot ", action, ": ", std::strerror(error)));
}

absl::Status CheckPatience(absl::Time deadline, const std::stop_token& stop) {
  if (stop.stop_requested()) return absl::CancelledError("abandoned");
  if (absl::Now() > deadline) return absl::DeadlineExceededError("timed out");
  return absl::OkStatus();
}

std::vector<std::string> EnvironmentWith(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (!changes.contains(name)) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) {
    if (!value.empty()) entries.push_back(absl::StrCat(name, "=", value));
  }
  return entries;
}

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// One posix_spawn, which unlike fork is safe beside threads.
class Spawner {
 public:
  // A `group` of 0 founds a new one.
  explicit Spawner(pid_t group) {
    posix_spawn_file_actions_init(&actions_);
    posix_spawnattr_init(&attributes_);
    posix_spawnattr_setflags(&attributes_, POSIX_SPAWN_SETPGROUP);
    posix_spawnattr_setpgroup(&attributes_, group);
  }
  Spawner(const Spawner&) = delete;
  ~Spawner() {
    posix_spawn_file_actions_destroy(&actions_);
    posix_spawnattr_destroy(&attributes_);
  }

  void Open(int target, const char* path, int flags) {
    posix_spawn_file_actions_addopen(&actions_, target, path, flags, S_IRUSR | S_IWUSR);
  }
  void Duplicate(int source, int target) {
    posix_spawn_file_actions_adddup2(&actions_, source, target);
  }
  void Enter(const char* folder) { posix_spawn_file_actions_addchdir_np(&actions_, folder); }

  absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments,
                              std::vector<std::string> environment) {
    pid_t pid = 0;
    const int error =
        posix_spawn(&pid, arguments[0].c_str(), &actions_, &attributes_,
                    NullTerminated(arguments).data(), NullTerminated(environment).data());
    if (error != 0) return SystemError("start " + arguments[0], error);
    return pid;
  }

 private:
  posix_spawn_file_actions_t actions_{};
  posix_spawnattr_t attributes_{};
};

absl::StatusOr<pid_t> SpawnWatcher(const Descriptor& lifeline) {
  Spawner spawner(/*group=*/0);
  spawner.Duplicate(lifeline.number(), STDIN_FILENO);
  spawner.Open(STDOUT_FILENO, "/dev/null", O_WRONLY);
  spawner.Duplicate(STDOUT_FILENO, STDERR_FILENO);
  return spawner.Spawn({"/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -9 0"}, {});
}

// Sockets rather than pipes, since a write to a closed one need not raise SIGPIPE.
absl::Status Connect(Descriptor& ours, Descriptor& theirs) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError("make a channel to a child process", errno);
  }
  ours = Descriptor(ends[0]);
  theirs = Descriptor(ends[1]);
  return absl::OkStatus();
}

void Reap(pid_t pid) {
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

Exit Describe(int status) {
  if (WIFEXITED(status)) {
    return {WEXITSTATUS(status) == 0, absl::StrCat("exited with status ", WEXITSTATUS(status))};
  }
  const int signal = WTERMSIG(status);
  return {false, absl::StrCat("was killed by signal ", signal, " (", strsignal(signal), ")")};
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

absl::StatusOr<std::unique_ptr<Process>> Process::Start(const Command& command) {
  std::unique_ptr<Process> process(new Process);
  process->log_ = command.folder / "output.log";

  // The watcher comes first, so that there is no moment at which the command is unwatched.
  Descriptor watched;
  LORA_RETURN_IF_ERROR(Connect(process->lifeline_, watched));
  LORA_ASSIGN_OR_RETURN(process->watcher_, SpawnWatcher(watched));

  Spawner spawner(process->watcher_);
  spawner.Open(STDIN_FILENO, "/dev/null", O_RDONLY);
  spawner.Open(STDOUT_FILENO, process->log_.c_str(), O_WRONLY | O_CREAT | O_TRUNC);
  spawner.Duplicate(STDOUT_FILENO, STDERR_FILENO);
  spawner.Enter(command.folder.c_str());
  Descriptor channel;
  if (command.channel) {
    LORA_RETURN_IF_ERROR(Connect(process->channel_, channel));
    spawner.Duplicate(channel.number(), *command.channel);
  }
  std::map<std::string, std::string> changes = command.environment;
  changes["TMPDIR"] = ".";  // Relative, since nvcc puts it in shell commands whatever it holds.
  LORA_ASSIGN_OR_RETURN(process->child_,
                        spawner.Spawn(command.arguments, EnvironmentWith(changes)));
  if (command.background) setpriority(PRIO_PGRP, process->watcher_, kBackgroundNiceness);
  return process;
}

Process::~Process() {
  if (watcher_ == 0) return;
  kill(-watcher_, SIGKILL);
  if (child_ != 0 && !exit_) Reap(child_);
  Reap(watcher_);
}

absl::StatusOr<Exit> Process::Wait(absl::Time deadline, const std::stop_token& stop) {
  while (!exit_) {
    int status = 0;
    const pid_t ended = waitpid(child_, &status, WNOHANG);
    if (ended < 0) return SystemError("wait for a child process", errno);
    if (ended == child_) {
      exit_ = Describe(status);
    } else {
      LORA_RETURN_IF_ERROR(CheckPatience(deadline, stop));
      absl::SleepFor(absl::Milliseconds(kPollMs));
    }
  }
  return *exit_;
}

absl::Status Process::WriteLine(const std::string& line) {
  const std::string text = line + '\n';
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t sent = send(channel_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return SystemError("write to a child process", errno);
    if (sent > 0) rest.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Process::ReadLine(absl::Time deadline, const std::stop_token& stop) {
  size_t end = 0;
  while ((end = unread_.find('\n')) == std::string::npos) {
    LORA_RETURN_IF_ERROR(CheckPatience(deadline, stop));
    pollfd watch{.fd = channel_.number(), .events = POLLIN};
    if (poll(&watch, 1, kPollMs) <= 0) continue;
    std::array<char, 4096> chunk{};
    const ssize_t received = read(channel_.number(), chunk.data(), chunk.size());
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) return absl::UnavailableError("the channel is closed");
    unread_.append(chunk.data(), received);
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

std::string Process::Output() const {
  std::ostringstream text;
  text << std::ifstream(log_).rdbuf();
  return text.str();
}

}  // namespace lora::profiler
