// A statement in the library's terms: a formula of the rows of ir/library/table.h.

#ifndef IR_LIBRARY_CALL_H_
#define IR_LIBRARY_CALL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::ir {

// Formulas are in postfix order, for a stack that starts with the inputs. A term is "load", which
// pushes the stack's entry number `value` again; the "constant" `value`; or a row of the table, on
// `value` operands. So a subexpression that is needed twice comes first, and stays on the stack.
struct LibraryTerm {
  std::string operation;
  double value = 0;
  std::string size;  // A constant is this size of the program instead, if it is named.
};

struct LibraryCall {
  View out;
  std::vector<View> in;
  std::vector<LibraryTerm> formula;
};

// Refuses a statement that the table cannot express, or that is not on whole global buffers.
absl::StatusOr<LibraryCall> LibraryCallOf(const Program& program, const Stmt& stmt);

// The term's value in C++.
std::string ValueText(const LibraryTerm& term);

// The formula as a C++ expression on the tensors `inputs`, for a statement of a function's body.
std::string ToAten(const std::vector<LibraryTerm>& formula, const std::vector<std::string>& inputs);

}  // namespace lora::ir

#endif  // IR_LIBRARY_CALL_H_
