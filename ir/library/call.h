// A statement in the library's terms: a formula of the rows of ir/library/table.h.

#ifndef IR_LIBRARY_CALL_H_
#define IR_LIBRARY_CALL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::ir {

// Formulas are in postfix order. A term is "input" number `value`, the "constant" `value`, or a row
// of the table.
struct LibraryTerm {
  std::string operation;
  double value = 0;

  bool operator==(const LibraryTerm&) const = default;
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

// The formula as a C++ expression on the tensors `inputs`.
std::string ToAten(const std::vector<LibraryTerm>& formula, const std::vector<std::string>& inputs);

}  // namespace lora::ir

#endif  // IR_LIBRARY_CALL_H_
