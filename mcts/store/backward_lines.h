// A file's lines from the last to the first, in little memory however large the file is.

#ifndef MCTS_STORE_BACKWARD_LINES_H_
#define MCTS_STORE_BACKWARD_LINES_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace lora::mcts {

// Visits the lines that are not blank, each with its number, until `visit` fails. Its error gets
// "FILE:LINE: " in front. Visits none if one is too long. NotFound if there is no such file. What
// is appended meanwhile is not seen.
absl::Status ForEachLineBackward(const std::filesystem::path& path, size_t max_line_bytes,
                                 absl::FunctionRef<absl::Status(int64_t, std::string_view)> visit);

}  // namespace lora::mcts

#endif  // MCTS_STORE_BACKWARD_LINES_H_
