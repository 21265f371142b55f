#include "mcts/backward_lines.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "ir/status.h"
#include "mcts/files.h"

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

}  // namespace

absl::Status ForEachLineBackward(const std::filesystem::path& path, size_t max_line_bytes,
                                 absl::FunctionRef<absl::Status(std::string_view)> visit) {
  // Opening a named pipe would otherwise wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat about {};
  if (fstat(file, &about) != 0) return FileError("read", path);
  if (!S_ISREG(about.st_mode)) return Invalid(path.string(), " is not a regular file");

  std::string text;  // What lies between `offset` and the last line that was visited.
  for (size_t offset = about.st_size; offset > 0 || !text.empty();) {
    const size_t start = StartOfLastLine(text);
    if (text.size() - start > max_line_bytes) {
      return Invalid(path.string(), ": the line that ends at byte ", offset + text.size(),
                     " is longer than the limit of ", max_line_bytes, " bytes");
    }
    if (start == 0 && offset > 0) {
      const size_t count = std::min(offset, std::max(kBlockBytes, text.size()));
      offset -= count;
      text.insert(0, count, '\n');
      if (!ReadAt(file, offset, text.data(), count)) return FileError("read", path);
      continue;
    }
    const std::string_view line = std::string_view(text).substr(start);
    if (const absl::Status status = line.empty() ? absl::OkStatus() : visit(line); !status.ok()) {
      return {status.code(),
              absl::StrCat(path.string(), ", at byte ", offset + start, ": ", status.message())};
    }
    text.resize(start == 0 ? 0 : start - 1);
  }
  return absl::OkStatus();
}

}  // namespace lora::mcts
