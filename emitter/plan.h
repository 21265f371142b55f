// Prints one lowered program as CUDA: its kernels, and the host code that launches them.

#ifndef EMITTER_PLAN_H_
#define EMITTER_PLAN_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::emitter {

// `namespace <name> { ... }`, defining `const lora::runtime::Plan kPlan`. It needs runtime/core.h
// and the program's instruction support before it.
absl::StatusOr<std::string> EmitPlan(const ir::Program& lowered, const std::string& name);

// The device functions behind the instructions that `lowered` call, each once.
std::string EmitInstructionSupport(std::span<const ir::Program> lowered);

}  // namespace lora::emitter

#endif  // EMITTER_PLAN_H_
