// Prints one lowered kernel as a CUDA function. It knows loops, conditions, names and the text of
// each instruction, and nothing of what they add up to.

#ifndef EMITTER_KERNEL_H_
#define EMITTER_KERNEL_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/tensor_map.h"

namespace lora::emitter {

// An argument that the host builds.
struct TensorArgument {
  std::string buffer;
  ir::TensorMap map;
  bool rounds = false;  // To TF32.
};

struct KernelText {
  std::string name;
  std::vector<std::string> arguments;  // Global buffers, sizes, orders and tensors, by their names.
  std::map<std::string, TensorArgument> tensors;
  std::string definition;
};

absl::StatusOr<KernelText> EmitKernel(const ir::Program& program, const ir::Step& kernel);

// The CUDA name of `type`.
std::string TypeName(ir::ElementType type);

// The sizes, orders and variables that `expr` reads: `main` for `main.chains`.
std::set<std::string> Variables(const ir::Expr& expr);

}  // namespace lora::emitter

#endif  // EMITTER_KERNEL_H_
