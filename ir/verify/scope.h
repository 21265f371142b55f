// The names that are visible at one point of a program.

#ifndef IR_VERIFY_SCOPE_H_
#define IR_VERIFY_SCOPE_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "ir/expr.h"

namespace lora::ir {

// Copy it to open a nested scope. No name may hide another, since emitted code spells them alike.
class Scope {
 public:
  enum class Kind {
    kVariable,
    kUnrolled,  // A variable that is a constant once loops are unrolled.
    kBuffer,
    kLoadableBuffer,  // In global memory, or of integers.
    kTable,
  };

  absl::Status Declare(const std::string& name, Kind kind);
  // Declares the order's fields and its table.
  absl::Status DeclareOrder(const std::string& name);

  bool HasOrder(const std::string& name) const;
  // Names the first symbol or table of `expr` that is not in scope.
  absl::Status Check(const Expr& expr, bool may_load_buffers = false) const;
  bool IsConstantOnceUnrolled(const Expr& expr) const;

 private:
  bool Is(const std::string& name, Kind kind) const;

  std::map<std::string, Kind> names_;
};

// A name is a C identifier.
absl::Status CheckName(const std::string& name);

}  // namespace lora::ir

#endif  // IR_VERIFY_SCOPE_H_
