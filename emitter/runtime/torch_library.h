// Runs formulas of the library's operations on PyTorch's tensors.

#ifndef EMITTER_RUNTIME_TORCH_LIBRARY_H_
#define EMITTER_RUNTIME_TORCH_LIBRARY_H_

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstddef>
#include <string_view>
#include <utility>

#include "emitter/runtime/torch_arguments.h"
#include "ir/library/table.h"

namespace lora::runtime {

// Replaces the `count` tensors at the top of `stack` by the operation's result.
inline void Apply(std::string_view operation, int count, c10::SmallVectorImpl<at::Tensor>& stack) {
#define LORA_ROW(name, operands, ...)               \
  if (operation == (name) && count == (operands)) { \
    const at::Tensor* x = stack.end() - count;      \
    at::Tensor result = __VA_ARGS__;                \
    stack.pop_back_n(count);                        \
    return stack.push_back(std::move(result));      \
  }
  LORA_LIBRARY_TABLE(LORA_ROW)
#undef LORA_ROW
  TORCH_CHECK(false, "the library has no ", operation);
}

// `formula` is a range of terms such as core.h's.
template <typename Formula>
at::Tensor Evaluate(const Formula& formula, Tensors inputs) {
  c10::SmallVector<at::Tensor, 8> stack(inputs.begin(), inputs.end());
  for (const auto& term : formula) {
    const std::string_view operation = term.operation;
    if (operation == "load") {
      stack.push_back(at::Tensor(stack[static_cast<size_t>(term.value)]));
    } else if (operation == "constant") {
      stack.push_back(Constant(term.value));
    } else {
      Apply(operation, static_cast<int>(term.value), stack);
    }
  }
  return stack.back().to(inputs[0].scalar_type());
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_LIBRARY_H_
