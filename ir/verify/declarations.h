// The verifier's rules for sizes, orders, assumptions and buffers.

#ifndef IR_VERIFY_DECLARATIONS_H_
#define IR_VERIFY_DECLARATIONS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/verify/scope.h"

namespace lora::ir {

// The names that every step sees.
absl::StatusOr<Scope> CheckDeclarations(const Program& program);

absl::Status DeclareBuffer(const Buffer& buffer, Scope& scope);

// `status`, with the place in front of its message.
absl::Status Within(const char* what, const std::string& name, const absl::Status& status);

}  // namespace lora::ir

#endif  // IR_VERIFY_DECLARATIONS_H_
