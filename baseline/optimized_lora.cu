// BASELINE: the program `lora` as library calls, emitted by lora-mcts. Do not edit.
//
// No search has gone into this file, and nothing was measured. It stands in until a search ends.

// nvcc parses a file once for each architecture. What follows is for the host alone.
#ifndef __CUDA_ARCH__

#include <torch/csrc/utils/pybind.h>

#include <ATen/core/Tensor.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

// The tensors that a call is given, and what the reference needs besides.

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

// The operator.

namespace torch {
using at::Tensor;
}  // namespace torch

namespace {

namespace rt = lora::runtime;

rt::Sizes SizesOf(rt::Tensors inputs) {
  rt::CheckTensors(inputs, {"W", "X", "A", "B"}, /*dims=*/{2, 2, 2, 2});
  const at::Tensor &W = inputs[0], &X = inputs[1], &A = inputs[2], &B = inputs[3];
  const int64_t m = W.size(0);
  const int64_t n = X.size(1);
  const int64_t k = W.size(1);
  const int64_t r = A.size(1);
  rt::CheckShape(X, "X", {k, n}, "[W.size(1), X.size(1)]");
  rt::CheckShape(A, "A", {m, r}, "[W.size(0), A.size(1)]");
  rt::CheckShape(B, "B", {k, r}, "[W.size(1), A.size(1)]");
  return {m, n, k, r};
}

rt::Outputs Reference(rt::Tensors inputs) {
  const at::Tensor &W = inputs[0], &X = inputs[1], &A = inputs[2], &B = inputs[3];
  const at::Tensor WX = W.mm(X);
  const at::Tensor T = B.t().contiguous().mm(X);
  const at::Tensor AT = A.mm(T);
  const at::Tensor Y = WX.add(AT);
  return {Y};
}

}  // namespace

// Computes in float32, under autocast too, and follows PyTorch's math mode as the reference does.
torch::Tensor forward(torch::Tensor W, torch::Tensor X, torch::Tensor A, torch::Tensor B) {
  SizesOf({W, X, A, B});
  const rt::NoAutocast no_autocast;
  return Reference({W, X, A, B})[0];
}

// "generated" or "library", for who computes the main GEMM of such a call; then how, and why.
std::string plan(torch::Tensor W, torch::Tensor X, torch::Tensor A, torch::Tensor B) {
  SizesOf({W, X, A, B});
  return "library (the reference's own calls): this file is the baseline";
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using pybind11::arg;
  module.def("forward", &forward, arg("W"), arg("X"), arg("A"), arg("B"));
  module.def("plan", &plan, arg("W"), arg("X"), arg("A"), arg("B"));
}

#endif  // __CUDA_ARCH__
