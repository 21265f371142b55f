// Prints one lowered program as CUDA: its kernels, and the host code that launches them.

#ifndef EMITTER_PLAN_H_
#define EMITTER_PLAN_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::emitter {

// The plan that defines each kernel of a file, by the kernel's text and its bytes of shared memory.
using KernelHomes = std::map<std::pair<std::string, int64_t>, std::string>;

// `namespace <name> { ... }`, defining `const lora::runtime::Plan kPlan`. It needs its support
// before it. A kernel that `homes` has is taken from there, and any other is added to it.
absl::StatusOr<std::string> EmitPlan(const ir::Program& lowered, const std::string& name,
                                     KernelHomes* homes = nullptr);

// The runtime that plans need, and the device functions behind their instructions, each once.
std::string EmitSupport(std::span<const ir::Program> lowered);

bool NeedsSm90a(const ir::Program& lowered);

}  // namespace lora::emitter

#endif  // EMITTER_PLAN_H_
