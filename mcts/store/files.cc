#include "mcts/store/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "ir/status.h"

namespace lora::mcts {
namespace {

int Create(const std::filesystem::path& path, int flags) {
  std::error_code ignored;  // Opening the file reports it.
  std::filesystem::create_directories(path.parent_path(), ignored);
  return open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0666);
}

bool WriteAll(int file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(file, text.data(), text.size());
    if (written < 0) return false;
    text.remove_prefix(written);
  }
  return true;
}

}  // namespace

absl::Status FileError(const char* verb, const std::filesystem::path& path) {
  const int error = errno;
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
          absl::StrCat("cannot ", verb, " ", path.string(), ": ", std::strerror(error))};
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  std::string text;
  char block[1 << 16];
  while (const ssize_t count = read(file, block, sizeof block)) {
    if (count < 0) return FileError("read", path);
    text.append(block, count);
    if (text.size() > max_bytes) {
      return Invalid(path.string(), " is larger than the limit of ", max_bytes, " bytes");
    }
  }
  return text;
}

absl::Status ForEachLine(const std::filesystem::path& path, size_t max_line_bytes,
                         absl::FunctionRef<absl::Status(int64_t, std::string_view)> visit) {
  std::error_code ignored;  // Opening the file reports it. A named pipe would wait for a writer.
  if (is_other(path, ignored)) return Invalid(path.string(), " is not a regular file");
  std::ifstream in(path);
  const auto buffer = std::make_unique_for_overwrite<char[]>(max_line_bytes + 1);
  for (int64_t number = 1; in.peek() != EOF; ++number) {
    const bool fits = !in.getline(buffer.get(), max_line_bytes + 1).fail();
    const std::string_view line(buffer.get(), in.gcount() - (in.eof() ? 0 : 1));
    if (fits && line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const absl::Status status =
        fits ? visit(number, line)
             : Invalid("the line is longer than the limit of ", max_line_bytes, " bytes");
    if (!status.ok()) return Invalid(path.string(), ":", number, ": ", status.message());
  }
  return in.is_open() && !in.bad() ? absl::OkStatus() : FileError("read", path);
}

std::filesystem::path FollowLinks(std::filesystem::path path) {
  constexpr int kMostLinks = 40;  // The kernel's limit, which ends a loop.
  for (int i = 0; i < kMostLinks; ++i) {
    std::error_code no_link;
    const std::filesystem::path target = read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

absl::Status ReplaceFile(const std::filesystem::path& path, const std::string& text,
                         const std::filesystem::path& model) {
  const std::filesystem::path target = FollowLinks(path);
  const std::string draft = absl::StrCat(target.string(), ".", getpid(), ".tmp");
  const int file = Create(draft, O_WRONLY | O_TRUNC);
  if (file < 0) return FileError("write", path);
  const absl::Cleanup closer = [&] {
    close(file);
    unlink(draft.c_str());
  };
  if (struct stat about{}; stat((model.empty() ? target : model).c_str(), &about) == 0) {
    // Not every user may give a file away, and not every file system has modes.
    std::ignore = fchown(file, about.st_uid, about.st_gid);
    fchmod(file, about.st_mode & ACCESSPERMS);
  }
  const bool done =
      WriteAll(file, text) && fsync(file) == 0 && rename(draft.c_str(), target.c_str()) == 0;
  return done ? absl::OkStatus() : FileError("write", path);
}

absl::Status AppendLine(const std::filesystem::path& path, const std::string& line) {
  const int file = Create(path, O_RDWR | O_APPEND);
  if (file < 0) return FileError("write", path);
  const absl::Cleanup closer = [file] { close(file); };
  flock(file, LOCK_EX);  // A file system may have no locks, and then O_APPEND has to do.
  const off_t size = lseek(file, 0, SEEK_END);
  char last = '\n';
  if (size > 0 && pread(file, &last, 1, size - 1) < 0) return FileError("read", path);
  if (WriteAll(file, absl::StrCat(last == '\n' ? "" : "\n", line, "\n"))) return absl::OkStatus();
  absl::Status failure = FileError("write", path);
  std::ignore = ftruncate(file, size);  // A full disk takes part of a line.
  return failure;
}

std::string HashOf(const std::string& text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

}  // namespace lora::mcts
