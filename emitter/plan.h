// Prints one lowered program as CUDA: its kernels, and the host code that launches them.

#ifndef EMITTER_PLAN_H_
#define EMITTER_PLAN_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::emitter {

// `namespace <name> { ... }`, defining `const lora::runtime::Plan kPlan`. It needs its support
// before it.
absl::StatusOr<std::string> EmitPlan(const ir::Program& lowered, const std::string& name);

// The runtime that plans need, and the device functions behind their instructions, each once.
std::string EmitSupport(std::span<const ir::Program> lowered);

bool NeedsSm90a(const ir::Program& lowered);

}  // namespace lora::emitter

#endif  // EMITTER_PLAN_H_
