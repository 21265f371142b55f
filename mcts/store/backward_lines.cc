#include "mcts/store/backward_lines.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "ir/status.h"
#include "mcts/store/files.h"

namespace lora::mcts {
namespace {

constexpr size_t kBlockBytes = size_t{256} << 10;

// What a failed append has taken back since the file was opened reads as empty lines.
bool ReadAt(int file, size_t offset, char* bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    const ssize_t got = pread(file, bytes + done, count - done, offset + done);
    if (got < 0) return false;
    if (got == 0) {
      std::memset(bytes + done, '\n', count - done);
      break;
    }
    done += got;
  }
  return true;
}

// Many times faster than `rfind`.
size_t StartOfLastLine(std::string_view text) {
  const auto* newline = static_cast<const char*>(memrchr(text.data(), '\n', text.size()));
  return newline == nullptr ? 0 : newline + 1 - text.data();
}

// The number of the line in which the file's first `size` bytes end.
absl::StatusOr<int64_t> LastLineNumber(int file, size_t size, const std::filesystem::path& path,
                                       size_t max_line_bytes) {
  int64_t number = 1;
  size_t length = 0;
  std::string block;
  for (size_t offset = 0; offset < size; offset += block.size()) {
    block.resize(std::min(kBlockBytes, size - offset));
    if (!ReadAt(file, offset, block.data(), block.size())) return FileError("read", path);
    for (size_t start = 0;; ++number, length = 0) {
      const size_t end = std::min(block.find('\n', start), block.size());
      length += end - start;
      if (length > max_line_bytes) {
        return Invalid(path.string(), ":", number, ": the line is longer than the limit of ",
                       max_line_bytes, " bytes");
      }
      if (end == block.size()) break;
      start = end + 1;
    }
  }
  return number;
}

}  // namespace

absl::Status ForEachLineBackward(const std::filesystem::path& path, size_t max_line_bytes,
                                 absl::FunctionRef<absl::Status(int64_t, std::string_view)> visit) {
  // Opening a named pipe would otherwise wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat about {};
  if (fstat(file, &about) != 0) return FileError("read", path);
  if (!S_ISREG(about.st_mode)) return Invalid(path.string(), " is not a regular file");
  LORA_ASSIGN_OR_RETURN(int64_t number, LastLineNumber(file, about.st_size, path, max_line_bytes));

  std::string text;  // What lies between `offset` and the last line that was visited.
  for (size_t offset = about.st_size; offset > 0 || !text.empty();) {
    const size_t start = StartOfLastLine(text);
    if (start == 0 && offset > 0) {
      const size_t count = std::min(offset, std::max(kBlockBytes, text.size()));
      offset -= count;
      text.insert(0, count, '\n');
      if (!ReadAt(file, offset, text.data(), count)) return FileError("read", path);
      continue;
    }
    const std::string_view line = std::string_view(text).substr(start);
    const bool blank = line.find_first_not_of(" \t\r") == std::string_view::npos;
    if (const absl::Status status = blank ? absl::OkStatus() : visit(number, line); !status.ok()) {
      return {status.code(), absl::StrCat(path.string(), ":", number, ": ", status.message())};
    }
    --number;
    text.resize(start == 0 ? 0 : start - 1);
  }
  return absl::OkStatus();
}

}  // namespace lora::mcts
