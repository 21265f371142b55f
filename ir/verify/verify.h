// The rules that every program obeys, before and after every pass.

#ifndef IR_VERIFY_VERIFY_H_
#define IR_VERIFY_VERIFY_H_

#include "absl/status/status.h"
#include "ir/program.h"

namespace lora::ir {

// Names the first rule that `program` breaks, and where. Whatever depends on the values of sizes
// and variables, such as bounds and races, is for the interpreter to find.
absl::Status Verify(const Program& program);

}  // namespace lora::ir

#endif  // IR_VERIFY_VERIFY_H_
