// Prints one lowered kernel as a CUDA function. It knows loops, conditions, names and the text of
// each instruction, and nothing of what they add up to.

#ifndef EMITTER_KERNEL_H_
#define EMITTER_KERNEL_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::emitter {

struct KernelText {
  std::string name;
  std::vector<std::string> arguments;  // Global buffers, sizes and orders, by their names.
  std::string definition;
};

absl::StatusOr<KernelText> EmitKernel(const ir::Program& program, const ir::Step& kernel);

// The sizes, orders and variables that `expr` reads: `main` for `main.chains`.
std::set<std::string> Variables(const ir::Expr& expr);

}  // namespace lora::emitter

#endif  // EMITTER_KERNEL_H_
