// Whole files, read and written so that a kill at any moment leaves nothing half done.

#ifndef MCTS_STORE_FILES_H_
#define MCTS_STORE_FILES_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace lora::mcts {

// "cannot <verb> <path>: <what errno says>". NotFound if there is no such file.
absl::Status FileError(const char* verb, const std::filesystem::path& path);

// NotFound if there is no such file. Stops with an error once it has read more than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     size_t max_bytes = SIZE_MAX);

// Visits the lines that are not blank, each with its number, until `visit` fails or one is too
// long. The error then has "FILE:LINE: " in front. It holds one line at a time.
absl::Status ForEachLine(const std::filesystem::path& path, size_t max_line_bytes,
                         absl::FunctionRef<absl::Status(int64_t, std::string_view)> visit);

// Where `path` leads, though nothing may be there yet.
std::filesystem::path FollowLinks(std::filesystem::path path);

// Both make the file's folder if need be. A reader sees the old text or the new, never a mixture. A
// symbolic link stays, and so do the file's mode and owner, unless it is to have those of `model`.
absl::Status ReplaceFile(const std::filesystem::path& path, const std::string& text,
                         const std::filesystem::path& model = {});
// Starts a new line first if the file's last one was cut short. Appends take turns, and one that
// fails leaves the file as it was.
absl::Status AppendLine(const std::filesystem::path& path, const std::string& line);

// Sixteen hex digits (FNV-1a). Unlike abseil's and the standard hashes, it lasts between runs.
std::string HashOf(const std::string& text);

}  // namespace lora::mcts

#endif  // MCTS_STORE_FILES_H_
