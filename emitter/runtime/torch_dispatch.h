// Serves calls: by the chosen plan where one can take them, and otherwise as the reference does.

#ifndef EMITTER_RUNTIME_TORCH_DISPATCH_H_
#define EMITTER_RUNTIME_TORCH_DISPATCH_H_

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "emitter/runtime/dispatch.h"
#include "emitter/runtime/torch_arguments.h"
#include "emitter/runtime/torch_bench.h"
#include "emitter/runtime/torch_host.h"
#include "emitter/runtime/torch_settings.h"

namespace lora::runtime {

class Dispatcher {
 public:
  Dispatcher(const Operator& op, Catalog catalog) : op_(op), catalog_(std::move(catalog)) {}

  Outputs Forward(Tensors inputs) {
    const Key key = KeyOf(inputs);
    const c10::cuda::CUDAGuard device(inputs[0].device());
    const NoAutocast no_autocast;
    const std::shared_ptr<const Choice> choice = Decide(key, inputs);
    if (choice->entry == nullptr) return op_.reference(inputs);
    return Run(*choice->entry->plan, op_, key.sizes, choice->orders, inputs);
  }

  std::string Explain(Tensors inputs) {
    const Key key = KeyOf(inputs);
    const c10::cuda::CUDAGuard device(inputs[0].device());
    const NoAutocast no_autocast;
    return Decide(key, inputs)->ToString();
  }

 private:
  Key KeyOf(Tensors inputs) const {
    return {op_.sizes_of(inputs), inputs[0].device().index(), CurrentSettings()};
  }

  // Why no plan can take this input; null if one can.
  static const char* Obstacle(const at::Tensor& input) {
    if ((input.requires_grad() && c10::GradMode::is_enabled()) || input._fw_grad(0).defined()) {
      return "an input needs a gradient";
    }
    constexpr c10::DispatchKeySet kWrappers(
        {c10::DispatchKey::Python, c10::DispatchKey::Negative, c10::DispatchKey::ZeroTensor,
         c10::DispatchKey::Functionalize, c10::DispatchKey::FuncTorchGradWrapper});
    if (!input.has_storage() || input.key_set().has_any(kWrappers)) {
      return "an input is not plain memory";
    }
    if (input.numel() == 0) return "an input is empty";
    // A copy would not do: the library's order of summation depends on the layout.
    if (!input.is_contiguous()) return "an input is strided";
    if (reinterpret_cast<uintptr_t>(input.const_data_ptr()) % 16 != 0) {
      return "an input is not aligned to 16 bytes";
    }
    return nullptr;
  }

  std::shared_ptr<const Choice> Decide(const Key& key, Tensors inputs) {
    for (const at::Tensor& input : inputs) {
      if (const char* obstacle = Obstacle(input)) return ReferenceBecause(obstacle);
    }
    // Its kernel for a shape changes whenever it tunes, or is given a table of results.
    if (TunableOpEnabled()) return ReferenceBecause("TunableOp is enabled");
    return choices_.Get(key, [&]() -> Choice {
      if (IsCapturing(c10::cuda::getCurrentCUDAStream())) {
        throw std::runtime_error("the stream is being captured");
      }
      if (*std::max_element(key.sizes.begin(), key.sizes.end()) > INT32_MAX) {
        return {nullptr, {}, "a size is too large for 32 bits"};
      }
      TorchBench bench(op_, key.sizes, inputs[0].device());
      return Choose(catalog_, op_.sites(key.sizes), bench);
    });
  }

  Operator op_;
  Catalog catalog_;
  Choices choices_;
};

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_DISPATCH_H_
