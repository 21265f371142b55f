// Whole files, read and written so that a kill at any moment leaves nothing half done.

#ifndef MCTS_FILES_H_
#define MCTS_FILES_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace lora::mcts {

// "cannot <verb> <path>: <what errno says>". NotFound if there is no such file.
absl::Status FileError(const char* verb, const std::filesystem::path& path);

// NotFound if there is no such file. Stops with an error once it has read more than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     size_t max_bytes = SIZE_MAX);

struct NumberedLine {
  int number = 0;
  std::string text;
};

// The lines of a list, trimmed, without the blank ones and those that start with #.
std::vector<NumberedLine> ListedLines(const std::string& text);

// Both make the file's folder if need be. A reader sees the old text or the new, never a mixture.
absl::Status ReplaceFile(const std::filesystem::path& path, const std::string& text);
// Starts a new line first if the file's last one was cut short. Appends take turns, and one that
// fails leaves the file as it was.
absl::Status AppendLine(const std::filesystem::path& path, const std::string& line);

// Sixteen hex digits (FNV-1a). Unlike abseil's and the standard hashes, it lasts between runs.
std::string HashOf(const std::string& text);

}  // namespace lora::mcts

#endif  // MCTS_FILES_H_
