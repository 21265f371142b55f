// Runs plans on PyTorch's tensors, and tries them against the reference.

#ifndef EMITTER_RUNTIME_TORCH_BENCH_H_
#define EMITTER_RUNTIME_TORCH_BENCH_H_

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "emitter/runtime/core.h"
#include "emitter/runtime/dispatch.h"
#include "emitter/runtime/torch_arguments.h"
#include "emitter/runtime/torch_host.h"
#include "emitter/runtime/torch_probe.h"

namespace lora::runtime {

using Shape = std::array<int64_t, 2>;

enum class Distribution { kNormal, kUniform };

// An input of the self-check: from `distribution`, over the square root of `variance_divisor`.
struct Draw {
  Shape shape;
  Distribution distribution;
  int64_t variance_divisor;
};

// All that the runtime knows of what is computed.
struct Operator {
  Sizes (*sizes_of)(Tensors inputs);  // Throws if the inputs do not fit together.
  at::Tensor (*reference)(Tensors inputs);
  Shape (*output_shape)(const Sizes& sizes);
  std::vector<Site> (*sites)(const Sizes& sizes);
  std::vector<Draw> (*draws)(const Sizes& sizes);
  double rtol;
  double atol;
};

// Queues the plan's work on the current stream of the output's device, which must be current.
inline cudaError_t Launch(const Plan& plan, const Sizes& sizes, const Orders& orders,
                          Tensors inputs, const at::Tensor& output) {
  c10::SmallVector<float*, 8> buffers;
  for (const at::Tensor& input : inputs) {
    buffers.push_back(const_cast<float*>(input.const_data_ptr<float>()));
  }
  buffers.push_back(output.data_ptr<float>());
  TorchHost host(output.device());
  return plan.run(
      {sizes.data(), orders.data(), buffers.data(), c10::cuda::getCurrentCUDAStream(), &host});
}

inline at::Tensor Run(const Plan& plan, const Operator& op, const Sizes& sizes,
                      const Orders& orders, Tensors inputs) {
  at::Tensor output = at::empty(op.output_shape(sizes), inputs[0].options());
  C10_CUDA_CHECK(Launch(plan, sizes, orders, inputs, output));
  return output;
}

// Experiments on inputs of its own, so a choice never depends on the values of a caller's.
class TorchBench : public Bench {
 public:
  TorchBench(const Operator& op, const Sizes& sizes, at::Device device)
      : op_(op), sizes_(sizes), device_(device) {}

  ir::Order Probe(const Site& site) override {
    return ProbeOrder(site.rows, site.depth, site.cols, device_);
  }

  const char* Unmet(const Plan& plan, const Orders& orders) override {
    return plan.unmet({sizes_.data(), orders.data(), nullptr, nullptr, nullptr});
  }

  Agreement Check(const Plan& plan, const Orders& orders) override {
    if (!expected_.defined()) expected_ = op_.reference(Inputs());
    const at::Tensor output = at::empty(expected_.sizes(), expected_.options()).fill_(NAN);
    if (Launch(plan, sizes_, orders, Inputs(), output) != cudaSuccess) {
      cudaGetLastError();  // Or the next launch would report it.
      return Agreement::kNoLaunch;
    }
    if (output.view(at::kInt).equal(expected_.view(at::kInt))) return Agreement::kBitIdentical;
    return output.allclose(expected_, op_.rtol, op_.atol) ? Agreement::kClose : Agreement::kWrong;
  }

  // One call between two events, from an idle stream: the host's time counts too.
  double Time(const Plan* plan, const Orders& orders) override {
    const Tensors inputs = Inputs();
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    const Event start;
    const Event end;
    C10_CUDA_CHECK(cudaEventRecord(start.handle, stream));
    const at::Tensor output =
        plan != nullptr ? Run(*plan, op_, sizes_, orders, inputs) : op_.reference(inputs);
    C10_CUDA_CHECK(cudaEventRecord(end.handle, stream));
    C10_CUDA_CHECK(cudaEventSynchronize(end.handle));
    float ms = 0;
    C10_CUDA_CHECK(cudaEventElapsedTime(&ms, start.handle, end.handle));
    return ms;
  }

 private:
  static constexpr uint64_t kSeed = 0x10ba;

  struct Event {
    Event() { C10_CUDA_CHECK(cudaEventCreate(&handle)); }
    Event(const Event&) = delete;
    ~Event() { cudaEventDestroy(handle); }
    cudaEvent_t handle = nullptr;
  };

  Tensors Inputs() {
    if (!inputs_.empty()) return inputs_;
    // A copy, so that the caller's random numbers go on as if nothing had happened.
    at::Generator generator = at::globalContext().defaultGenerator(device_).clone();
    generator.set_current_seed(kSeed);
    for (const Draw& draw : op_.draws(sizes_)) {
      const double scale = 1 / std::sqrt(static_cast<double>(draw.variance_divisor));
      const at::Tensor input = at::empty(draw.shape, at::TensorOptions(at::kFloat).device(device_));
      inputs_.push_back(draw.distribution == Distribution::kNormal
                            ? input.normal_(0, scale, generator)
                            : input.uniform_(0, scale, generator));
    }
    return inputs_;
  }

  const Operator& op_;
  const Sizes& sizes_;
  at::Device device_;
  std::vector<at::Tensor> inputs_;
  at::Tensor expected_;
};

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_BENCH_H_
