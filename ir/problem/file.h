// A problem as text: its root program, and then a `problem` block. docs/problems.md has the rules.

#ifndef IR_PROBLEM_FILE_H_
#define IR_PROBLEM_FILE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"

namespace lora::ir {

inline constexpr size_t kMaxProblemBytes = size_t{64} << 10;

// Checks the syntax and every rule. An error starts with "FILE:LINE:COLUMN: ".
absl::StatusOr<Problem> ParseProblem(std::string_view text, const std::string& file);

// `ParseProblem` reads it back exactly, but for `flags`.
std::string ToString(const Problem& problem);

}  // namespace lora::ir

#endif  // IR_PROBLEM_FILE_H_
