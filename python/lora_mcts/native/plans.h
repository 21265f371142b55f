// Runs compiled plans on PyTorch's tensors.

#ifndef PYTHON_LORA_MCTS_NATIVE_PLANS_H_
#define PYTHON_LORA_MCTS_NATIVE_PLANS_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/bit_cast.h>
#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "emitter/runtime/core.h"
#include "emitter/runtime/torch_host.h"

namespace lora::runtime {

inline constexpr uintptr_t kAlignment = 16;

// A library is never unloaded: a CUDA graph may still hold its kernels.
inline const Plan* LoadPlan(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  TORCH_CHECK(library != nullptr, dlerror());
  void* entry = dlsym(library, "lora_plan");
  TORCH_CHECK(entry != nullptr, path, " exports no lora_plan");
  return reinterpret_cast<const Plan* (*)()>(entry)();
}

inline cudaStream_t CurrentStream(at::Device device) {
  if (!device.is_cuda()) return nullptr;
  // Tensor maps come from the driver, which needs a context. Autograd's threads start with none.
  thread_local bool has_context = false;
  if (!std::exchange(has_context, true)) C10_CUDA_CHECK(cudaSetDevice(device.index()));
  return c10::cuda::getCurrentCUDAStream(device.index());
}

// m, n and k; a layer's rank, or a batch's items; then dropout's threshold and the bits of a scale.
using PlanSizes = std::array<int64_t, 6>;

using Buffers = c10::SmallVector<at::Tensor, 8>;
using Mask = std::optional<std::pair<at::Tensor, int64_t>>;  // The seed and the threshold.

inline at::Tensor Rows(const at::Tensor& tensor) {
  return tensor.dim() == 2 ? tensor : tensor.reshape({-1, tensor.size(-1)});
}

inline int64_t CountRows(const at::Tensor& tensor) { return tensor.numel() / tensor.size(-1); }

// Memory that holds `given` as a plan reads it, which is a copy only if it has to be. Here and
// below, views are avoided: each delays the launch by a trip through the dispatcher.
inline at::Tensor Dense(const char* name, const at::Tensor& given, at::IntArrayRef sizes,
                        const at::TensorOptions& options, bool transpose = false) {
  TORCH_CHECK(given.sizes() == sizes, name, " has shape ", given.sizes(), ", not ", sizes);
  TORCH_CHECK(given.device() == options.device(), name, " is on ", given.device(), ", not on ",
              options.device());
  TORCH_CHECK(given.dtype() == options.dtype(), name, " is ", given.dtype(), ", not ",
              options.dtype());
  const auto is_by_columns = [&] {
    return given.dim() == 2 ? given.strides() == at::IntArrayRef({1, sizes[0]})
                            : given.mT().is_contiguous();
  };
  if ((transpose ? is_by_columns() : given.is_contiguous()) && !given.is_neg() &&
      !given._is_zerotensor() &&
      reinterpret_cast<uintptr_t>(given.const_data_ptr()) % kAlignment == 0) {
    return given;
  }
  const at::Tensor source = transpose ? given.mT() : given;
  return at::empty(source.sizes(), options).copy_(source);
}

inline std::optional<std::string> UnmetAt(const Plan& plan, const PlanSizes& sizes,
                                          at::Device device) {
  const c10::DeviceGuard guard(device);
  const char* reason = plan.unmet({sizes.data(), nullptr, nullptr, CurrentStream(device), nullptr});
  return reason == nullptr ? std::nullopt : std::optional<std::string>(reason);
}

inline void Launch(const Plan& plan, const PlanSizes& sizes, at::ArrayRef<at::Tensor> tensors) {
  c10::SmallVector<float*, 8> buffers;
  for (const at::Tensor& tensor : tensors) {
    // Asking to write would copy an input that is shared until it is written.
    buffers.push_back(static_cast<float*>(const_cast<void*>(tensor.const_data_ptr())));
  }
  const at::Device device = tensors.front().device();
  TorchHost host(device);
  const cudaError_t error =
      plan.run({sizes.data(), nullptr, buffers.data(), CurrentStream(device), &host});
  TORCH_CHECK(error == cudaSuccess, "a tuned kernel failed: ", cudaGetErrorString(error));
}

// Makes the seed the next of a plan's tensors, and returns the threshold.
inline int64_t AddMask(const Mask& mask, bool expected, Buffers& tensors) {
  TORCH_CHECK(mask.has_value() == expected, "the plan and the call differ in having a mask");
  if (!mask) return 0;
  tensors.push_back(Dense("the seed", mask->first, {}, tensors.front().options().dtype(at::kInt)));
  return mask->second;
}

// While it lives, PyTorch's calls are plain ones on `device`.
struct PlainCalls {
  explicit PlainCalls(at::Device device) : on_device(device) {}

  c10::DeviceGuard on_device;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
  at::AutoDispatchBelowADInplaceOrView no_autograd;
};

// A searched plan: in 16 bits for a layer's main part (ir/problem/adapter.h), and in fp32 for the
// whole layer, with a scale of 1, since that computes T while it packs the other operands.
class Kernel {
 public:
  // `like` gives the plan's dtype and device.
  Kernel(const std::string& path, const at::Tensor& like, int64_t in, int64_t out, int64_t rank,
         bool transposed, bool has_bias, bool masked)
      : plan_(LoadPlan(path)),
        options_(like.options()),
        in_(in),
        out_(out),
        rank_(rank),
        transposed_(transposed),
        has_bias_(has_bias),
        masked_(masked) {}

  // Must have returned nothing for a number of tokens before a call has that many.
  std::optional<std::string> Unmet(int64_t tokens) const {
    return UnmetAt(*plan_, {tokens, out_, in_, rank_}, options_.device());
  }

  // The matrices have nn.Linear's shapes in either layout, and any strides.
  at::Tensor RunMain(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& t,
                     const at::Tensor& lora_b, const std::optional<at::Tensor>& bias,
                     const Mask& mask) const {
    const PlainCalls plain(options_.device());
    Buffers tensors = {Input(x), Dense("weight", weight, {out_, in_}, options_, transposed_),
                       Dense("T", t, {CountRows(x), rank_}, options_)};
    AddUp(lora_b, bias, tensors);
    const int64_t threshold = AddMask(mask, masked_, tensors);
    tensors.push_back(EmptyOutput(x));
    Launch(*plan_, {CountRows(x), out_, in_, rank_, threshold}, tensors);
    return tensors.back();
  }

  // Y and T.
  std::pair<at::Tensor, at::Tensor> RunWhole(const at::Tensor& x,
                                             const std::optional<at::Tensor>& dropped,
                                             const at::Tensor& weight, const at::Tensor& lora_a,
                                             const at::Tensor& lora_b,
                                             const std::optional<at::Tensor>& bias) const {
    const PlainCalls plain(options_.device());
    const at::Tensor input = Input(x);
    Buffers tensors = {input,
                       dropped ? Dense("the dropped x", *dropped, x.sizes(), options_) : input,
                       Dense("weight", weight, {out_, in_}, options_, transposed_),
                       Dense("lora_a", lora_a, {rank_, in_}, options_, transposed_)};
    AddUp(lora_b, bias, tensors);
    const at::Tensor y = tensors.emplace_back(EmptyOutput(x));
    const at::Tensor t = tensors.emplace_back(at::empty({CountRows(x), rank_}, options_));
    Launch(*plan_, {CountRows(x), out_, in_, rank_}, tensors);
    return {y, t};
  }

 private:
  at::Tensor Input(const at::Tensor& x) const {
    TORCH_CHECK(x.size(-1) == in_, "x has ", x.size(-1), " features, and the weight takes ", in_);
    return Dense("x", x, x.sizes(), options_);
  }

  void AddUp(const at::Tensor& lora_b, const std::optional<at::Tensor>& bias,
             Buffers& tensors) const {
    TORCH_CHECK(bias.has_value() == has_bias_, "the plan and the call differ in having a bias");
    tensors.push_back(Dense("lora_b", lora_b, {out_, rank_}, options_, transposed_));
    if (bias) tensors.push_back(Dense("bias", *bias, {out_}, options_));
  }

  at::Tensor EmptyOutput(const at::Tensor& x) const {
    at::DimVector sizes(x.sizes());
    sizes.back() = out_;
    return at::empty(sizes, options_);
  }

  const Plan* plan_;
  at::TensorOptions options_;
  int64_t in_;
  int64_t out_;
  int64_t rank_;
  bool transposed_;
  bool has_bias_;
  bool masked_;
};

// A plan for one of a layer's other parts, at any sizes.
class AdapterKernel {
 public:
  // With `float32`, A, B and T have that dtype, and else the base's.
  AdapterKernel(const std::string& path, const at::Tensor& like, bool transposed, bool masked,
                bool float32)
      : plan_(LoadPlan(path)),
        base_(like.options()),
        floats_(base_.dtype(at::kFloat)),
        adapters_(float32 ? floats_ : base_),
        transposed_(transposed),
        masked_(masked) {}

  // Must have returned nothing for a call's sizes before that is made.
  std::optional<std::string> Unmet(int64_t tokens, int64_t features, int64_t rank) const {
    return UnmetAt(*plan_, {tokens, features, features, rank}, base_.device());
  }

  // scale dropout(x) lora_aᵀ, but for dropout's factor. x is [..., in], and lora_a [rank, in].
  at::Tensor Project(const at::Tensor& x, const at::Tensor& lora_a, float scale,
                     const Mask& mask) const {
    const PlainCalls plain(base_.device());
    const int64_t rank = lora_a.size(0);
    return Stream(x, {Dense("lora_a", lora_a, {rank, x.size(-1)}, adapters_, transposed_)},
                  at::empty({CountRows(x), rank}, adapters_), rank, scale, mask);
  }

  // Likewise scale tᵀ dropout(x), or its transpose, in float32.
  at::Tensor Gradient(const at::Tensor& x, const at::Tensor& t, float scale,
                      const Mask& mask) const {
    const PlainCalls plain(base_.device());
    const int64_t rank = t.size(1);
    at::DimVector result = {rank, x.size(-1)};
    if (transposed_) std::swap(result[0], result[1]);
    return Stream(x, {Dense("T", t, {CountRows(x), rank}, adapters_)}, at::empty(result, floats_),
                  rank, scale, mask);
  }

  at::Tensor Dropout(const at::Tensor& x, const Mask& mask) const {
    const PlainCalls plain(base_.device());
    return Stream(x, {}, at::empty(x.sizes(), base_), /*rank=*/1, /*scale=*/1, mask);
  }

  // base [..., out] plus dropout(t up), for t [tokens, rank] and up [rank, out].
  at::Tensor Up(const at::Tensor& base, const at::Tensor& t, const at::Tensor& up,
                const Mask& mask) const {
    const PlainCalls plain(base_.device());
    const int64_t rank = up.size(0);
    return Stream(base,
                  {Dense("T", t, {CountRows(base), rank}, adapters_),
                   Dense("lora_b", up, {rank, base.size(-1)}, adapters_)},
                  at::empty(base.sizes(), base_), rank, /*scale=*/1, mask);
  }

  // `statistics` are the inputs of ir/problem/dequantise.h after Q, which `packed` is in any dtype.
  at::Tensor Dequantise(const at::Tensor& packed, const std::vector<at::Tensor>& statistics,
                        const std::array<int64_t, 2>& shape) const {
    const PlainCalls plain(base_.device());
    const int64_t elements = shape[0] * shape[1];
    const int64_t blocks = elements / 64;
    const bool twice = statistics.size() > 2;
    const at::TensorOptions bytes = base_.dtype(at::kByte);
    Buffers tensors = {
        Dense("the 4-bit weight", packed.flatten().view(at::kByte), {elements / 2}, bytes),
        Dense("its code", statistics.at(0), {16}, floats_),
        Dense("its absmax", statistics.at(1), {blocks}, twice ? bytes : floats_)};
    if (twice) {
      tensors.append({Dense("its nested code", statistics.at(2), {256}, floats_),
                      Dense("its nested absmax", statistics.at(3), {(blocks + 255) / 256}, floats_),
                      Dense("its offset", statistics.at(4), {}, floats_)});
    }
    tensors.push_back(at::empty(shape, base_));
    Launch(*plan_, {elements / 8, 8, 8, 8}, tensors);
    return tensors.back();
  }

 private:
  at::Tensor Stream(const at::Tensor& x, Buffers tensors, const at::Tensor& result, int64_t rank,
                    float scale, const Mask& mask) const {
    const int64_t tokens = CountRows(x);
    const int64_t in = x.size(-1);
    tensors.insert(tensors.begin(), Dense("x", x, x.sizes(), base_));
    const int64_t threshold = AddMask(mask, masked_, tensors);
    tensors.push_back(result);
    Launch(*plan_, {tokens, in, in, rank, threshold, c10::bit_cast<int32_t>(scale)}, tensors);
    return tensors.back();
  }

  const Plan* plan_;
  at::TensorOptions base_;
  at::TensorOptions floats_;
  at::TensorOptions adapters_;
  bool transposed_;
  bool masked_;
};

// A plan for a region of a compiled graph (lora_mcts/regions/region.py), at any sizes.
class RegionKernel {
 public:
  using Pair = std::array<bool, 2>;

  // `by_columns` says how A and B lie, and `spans` whether each further input, and then the
  // result, has rows and columns.
  RegionKernel(const std::string& path, const at::Tensor& like, bool batched, Pair by_columns,
               const std::vector<Pair>& spans)
      : plan_(LoadPlan(path)),
        options_(like.options()),
        batched_(batched),
        by_columns_(by_columns),
        extras_(spans.begin(), spans.end() - 1),
        result_(spans.back()) {}

  // Must have returned nothing for a call's sizes before that is made.
  std::optional<std::string> Unmet(const std::array<int64_t, 4>& sizes) const {
    return UnmetAt(*plan_, {sizes[0], sizes[1], sizes[2], sizes[3]}, options_.device());
  }

  // The extras may have any shape with the right number of elements.
  at::Tensor Run(const std::vector<at::Tensor>& inputs) const {
    const PlainCalls plain(options_.device());
    TORCH_CHECK(inputs.size() == 2 + extras_.size(), "the region has ", 2 + extras_.size(),
                " inputs");
    const int64_t m = inputs[0].size(-2);
    const int64_t n = inputs[1].size(-1);
    const int64_t k = inputs[0].size(-1);
    const int64_t items = batched_ ? inputs[0].size(0) : 1;
    const auto shape = [&](int64_t rows, int64_t cols) {
      return batched_ ? at::DimVector{items, rows, cols} : at::DimVector{rows, cols};
    };
    Buffers tensors = {Dense("A", inputs[0], shape(m, k), options_, by_columns_[0]),
                       Dense("B", inputs[1], shape(k, n), options_, by_columns_[1])};
    for (const auto& [has_rows, has_cols] : extras_) {
      const at::Tensor& extra = inputs[tensors.size()];
      const int64_t elements = items * (has_rows ? m : 1) * (has_cols ? n : 1);
      TORCH_CHECK(extra.numel() == elements, "an input has ", extra.numel(), " elements, not ",
                  elements);
      tensors.push_back(Dense("an input", extra, extra.sizes(), options_));
    }
    tensors.push_back(at::empty(shape(result_[0] ? m : 1, result_[1] ? n : 1), options_));
    Launch(*plan_, {m, n, k, items}, tensors);
    return tensors.back();
  }

 private:
  const Plan* plan_;
  at::TensorOptions options_;
  bool batched_;
  Pair by_columns_;
  std::vector<Pair> extras_;
  Pair result_;
};

}  // namespace lora::runtime

#endif  // PYTHON_LORA_MCTS_NATIVE_PLANS_H_
