// The tensors that a call is given, and what the reference needs besides.

#ifndef EMITTER_RUNTIME_TORCH_ARGUMENTS_H_
#define EMITTER_RUNTIME_TORCH_ARGUMENTS_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

namespace lora::runtime {

using Tensors = c10::ArrayRef<at::Tensor>;
using Outputs = c10::SmallVector<at::Tensor, 2>;
using Sizes = std::vector<int64_t>;

// Requires dense float32 tensors of so many dimensions, on one CUDA device.
inline void CheckTensors(Tensors inputs, c10::ArrayRef<const char*> names, at::IntArrayRef dims) {
  constexpr const char* kKinds[] = {"scalar", "vector", "matrix"};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor& input = inputs[i];
    TORCH_CHECK(input.defined() && input.layout() == at::kStrided && !input.is_nested(), names[i],
                " must be a dense tensor");
    TORCH_CHECK(input.is_cuda(), names[i], " must be on a CUDA device, but is on ", input.device());
    TORCH_CHECK(input.device() == inputs[0].device(), names[i], " is on ", input.device(), ", but ",
                names[0], " is on ", inputs[0].device());
    TORCH_CHECK(input.scalar_type() == at::kFloat, names[i], " must be float32, but is ",
                input.scalar_type());
    TORCH_CHECK(input.dim() == dims[i], names[i], " must be a ", kKinds[dims[i]],
                ", but has shape ", input.sizes());
  }
}

// `origin` says where the expected extents come from, since the fault may lie there.
inline void CheckShape(const at::Tensor& input, const char* name, at::IntArrayRef shape,
                       const char* origin) {
  TORCH_CHECK(input.sizes() == shape, name, " has shape ", input.sizes(), ", but must have ",
              origin, " = ", shape);
}

// As PyTorch passes a Python number: on the host, whence it travels as a kernel's argument.
inline at::Tensor Constant(double value) { return at::scalar_tensor(value, at::kFloat); }

// `where` would copy a constant from the host, which a CUDA graph cannot capture.
inline at::Tensor Select(std::array<at::Tensor, 3> x) {
  at::Device device = at::kCPU;
  for (const at::Tensor& each : x) device = each.is_cpu() ? device : each.device();
  for (at::Tensor& each : x) {
    if (each.device() != device)
      each = at::scalar_tensor(each.item(), each.options().device(device));
  }
  return x[1].where(x[0], x[2]);
}

// While one lives, an active autocast leaves PyTorch's calls in float32.
struct NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_ARGUMENTS_H_
