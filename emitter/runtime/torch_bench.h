// Runs plans on PyTorch's tensors, and tries them against the reference.

#ifndef EMITTER_RUNTIME_TORCH_BENCH_H_
#define EMITTER_RUNTIME_TORCH_BENCH_H_

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <vector>

#include "emitter/runtime/core.h"
#include "emitter/runtime/dispatch.h"
#include "emitter/runtime/torch_arguments.h"
#include "emitter/runtime/torch_host.h"
#include "emitter/runtime/torch_probe.h"

namespace lora::runtime {

using Shape = at::DimVector;
using Shapes = c10::SmallVector<Shape, 2>;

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
  Outputs (*reference)(Tensors inputs);
  Shapes (*output_shapes)(const Sizes& sizes);
  std::vector<Site> (*sites)(const Sizes& sizes);
  std::vector<std::vector<Draw>> (*draws)(const Sizes& sizes);  // For each family and input.
  double rtol;  // If both are zero, a result must have the reference's bits.
  double atol;
};

// Queues the plan's work on the current stream of the inputs' device, which must be current.
inline cudaError_t Launch(const Plan& plan, const Sizes& sizes, const Orders& orders,
                          Tensors inputs, Tensors outputs) {
  c10::SmallVector<float*, 8> buffers;
  for (const at::Tensor& input : inputs) {
    buffers.push_back(const_cast<float*>(input.const_data_ptr<float>()));
  }
  for (const at::Tensor& output : outputs) buffers.push_back(output.data_ptr<float>());
  TorchHost host(inputs[0].device());
  return plan.run(
      {sizes.data(), orders.data(), buffers.data(), c10::cuda::getCurrentCUDAStream(), &host});
}

inline Outputs EmptyOutputs(const Operator& op, const Sizes& sizes, Tensors inputs) {
  Outputs outputs;
  for (const Shape& shape : op.output_shapes(sizes)) {
    outputs.push_back(at::empty(shape, inputs[0].options()));
  }
  return outputs;
}

inline Outputs Run(const Plan& plan, const Operator& op, const Sizes& sizes, const Orders& orders,
                   Tensors inputs) {
  Outputs outputs = EmptyOutputs(op, sizes, inputs);
  C10_CUDA_CHECK(Launch(plan, sizes, orders, inputs, outputs));
  return outputs;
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

  Agreement Check(const Plan& plan, const Orders& orders, size_t family) override {
    const Example& example = ExampleOf(family);
    const Outputs outputs = EmptyOutputs(op_, sizes_, example.inputs);
    for (const at::Tensor& output : outputs) output.fill_(NAN);
    if (Launch(plan, sizes_, orders, example.inputs, outputs) != cudaSuccess) {
      cudaGetLastError();  // Or the next launch would report it.
      return Agreement::kNoLaunch;
    }
    Agreement worst = Agreement::kBitIdentical;
    for (size_t i = 0; i < outputs.size(); ++i) {
      worst = std::min(worst, Compare(outputs[i], example.expected[i]));
    }
    return worst;
  }

  // One call between two events, from an idle stream: the host's time counts too.
  double Time(const Plan* plan, const Orders& orders, size_t family) override {
    const Tensors inputs = ExampleOf(family).inputs;
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    const Event start;
    const Event end;
    C10_CUDA_CHECK(cudaEventRecord(start.handle, stream));
    const Outputs outputs =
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

  struct Example {
    std::vector<at::Tensor> inputs;
    Outputs expected;
  };

  Agreement Compare(const at::Tensor& output, const at::Tensor& expected) const {
    if (output.view(at::kInt).equal(expected.view(at::kInt))) return Agreement::kBitIdentical;
    if (op_.rtol == 0 && op_.atol == 0) return Agreement::kWrong;
    return output.allclose(expected, op_.rtol, op_.atol) ? Agreement::kClose : Agreement::kWrong;
  }

  const Example& ExampleOf(size_t family) {
    Example& example = examples_[family];
    if (!example.expected.empty()) return example;
    // A copy, so that the caller's random numbers go on as if nothing had happened.
    at::Generator generator = at::globalContext().defaultGenerator(device_).clone();
    generator.set_current_seed(kSeed);
    const std::vector<std::vector<Draw>> draws = op_.draws(sizes_);
    for (const Draw& draw : draws[family]) {
      const double scale = 1 / std::sqrt(static_cast<double>(draw.variance_divisor));
      const at::Tensor input = at::empty(draw.shape, at::TensorOptions(at::kFloat).device(device_));
      example.inputs.push_back(draw.distribution == Distribution::kNormal
                                   ? input.normal_(0, scale, generator)
                                   : input.uniform_(0, scale, generator));
    }
    example.expected = op_.reference(example.inputs);
    return example;
  }

  const Operator& op_;
  const Sizes& sizes_;
  at::Device device_;
  std::map<size_t, Example> examples_;  // By family.
};

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_BENCH_H_
