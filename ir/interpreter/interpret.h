// Runs a program on the CPU, at any stage from the root to fully lowered, with the GPU's rounding.
// docs/ir.md lists what it checks.

#ifndef IR_INTERPRETER_INTERPRET_H_
#define IR_INTERPRETER_INTERPRET_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/case.h"
#include "ir/program.h"

namespace lora::ir {

// The storage of global buffers, by name: Layout::Span() elements each.
using Tensors = std::map<std::string, std::vector<float>>;

// The program's outputs. Verifies it and checks its assumptions first. Whatever would be undefined
// on a GPU is an error that says where it happened.
absl::StatusOr<Tensors> Interpret(const Program& program, const Case& values,
                                  const Tensors& inputs);

// The same, with the scratch buffers as the last step leaves them.
absl::StatusOr<Tensors> InterpretKeepingScratch(const Program& program, const Case& values,
                                                const Tensors& inputs);

}  // namespace lora::ir

#endif  // IR_INTERPRETER_INTERPRET_H_
