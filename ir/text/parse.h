// Reads the text that ir/text/print.h writes. docs/ir.md has the grammar.

#ifndef IR_TEXT_PARSE_H_
#define IR_TEXT_PARSE_H_

#include <cstddef>
#include <functional>
#include <string_view>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/text/scanner.h"

namespace lora::ir {

inline constexpr size_t kMaxTextBytes = size_t{4} << 20;
// Of statements, of parentheses, of an expression's tree, and of a dimension's modes, whose product
// is such a tree: whatever walks these recurses.
inline constexpr int kMaxNesting = 200;

// An error gives the line, the column and what was expected. Only the syntax is checked: whether
// the program makes sense is for ir/verify/verify.h to say.
absl::StatusOr<Program> Parse(std::string_view text);

// Hears of a program as it grows: after its head, and after each declaration and step, with the
// first token of that part.
using PartListener = std::function<void(const Program& so_far, const Scanner::Token& start)>;

// Reads a program from the start of a longer text. Errors are left in `in`.
Program ReadProgram(Scanner& in, const PartListener& listener);

// One expression, exactly as written: nothing is folded.
absl::StatusOr<Expr> ParseExpr(std::string_view text);

}  // namespace lora::ir

#endif  // IR_TEXT_PARSE_H_
