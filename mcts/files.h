// Whole files, read and written so that a kill at any moment leaves nothing half done.

#ifndef MCTS_FILES_H_
#define MCTS_FILES_H_

#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace lora::mcts {

// NotFound if there is no such file.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Both make the file's folder if need be. A reader sees the old text or the new, never a mixture.
absl::Status ReplaceFile(const std::filesystem::path& path, const std::string& text);
// Starts a new line first if the file's last one was cut short.
absl::Status AppendLine(const std::filesystem::path& path, const std::string& line);

// Sixteen hex digits (FNV-1a). Unlike abseil's and the standard hashes, it lasts between runs.
std::string HashOf(const std::string& text);

}  // namespace lora::mcts

#endif  // MCTS_FILES_H_
