// Sets the GPU up for the bench. Like check.h, it is a header to keep the build short.

#ifndef PROFILER_WORKER_DEVICE_H_
#define PROFILER_WORKER_DEVICE_H_

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <cuda_runtime.h>
#include <torch/version.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "profiler/protocol.h"
#include "profiler/worker/timer.h"

namespace lora::profiler::worker {

struct Device {
  at::Device id;
  protocol::Hello hello;
  std::unique_ptr<Timer> timer;
  double memory_bytes = 0;
};

inline Device OpenCpu() {
  return {at::kCPU, {.gpu = "CPU", .library = "torch " TORCH_VERSION}, MakeClockTimer()};
}

// Makes no context on any of them.
inline std::vector<std::string> VisibleGpus() {
  std::vector<std::string> uuids;
  int count = 0;
  Require(cudaGetDeviceCount(&count), "cannot count the GPUs");
  for (int i = 0; i < count; ++i) {
    cudaDeviceProp gpu{};
    if (cudaGetDeviceProperties(&gpu, i) != cudaSuccess) {
      cudaGetLastError();  // Or PyTorch would take it for its own.
      break;
    }
    std::string& uuid = uuids.emplace_back();
    for (const unsigned char byte : gpu.uuid.bytes) {
      uuid += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    }
  }
  return uuids;
}

// The first GPU that CUDA shows. All work goes to its default stream.
inline Device OpenGpu() {
  cudaDeviceProp gpu{};
  Require(cudaGetDeviceProperties(&gpu, 0), "there is no usable GPU");
  Device device{at::Device(at::kCUDA, 0),
                {.gpu = gpu.name,
                 .library = "torch " TORCH_VERSION,
                 .arch = 10 * gpu.major + gpu.minor,
                 .sms = gpu.multiProcessorCount,
                 .max_threads_per_sm = gpu.maxThreadsPerMultiProcessor,
                 .shared_bytes_per_block = static_cast<int64_t>(gpu.sharedMemPerBlockOptin),
                 .shared_bytes_per_sm = static_cast<int64_t>(gpu.sharedMemPerMultiprocessor)}};
  device.memory_bytes = static_cast<double>(gpu.totalGlobalMem);
  device.hello.visible = VisibleGpus();

  // The first tensor starts the allocator, and the first GEMM loads cuBLAS.
  const at::Tensor ones = at::empty({64, 64}, at::TensorOptions(at::kFloat).device(device.id));
  const auto multiply = [&] { ones.fill_(1).mm(ones); };
  multiply();

  try {
    device.timer = MakeCuptiTimer();
    if (device.timer->Time(multiply).kernels.empty()) {
      throw std::runtime_error("it records no kernels");
    }
  } catch (const std::runtime_error& error) {
    device.hello.notice = std::string("CUPTI is not to be had (") + error.what() +
                          "), so times come from CUDA events";
    device.timer = MakeEventTimer();
  }
  return device;
}

// On reaching its limit, PyTorch's allocator gives back the blocks that it cached for other sizes.
// With the context and the driver's local memory, the least limit keeps the worker under 4 GB; it
// grows only for matrices of over 4800 by 4800, or sooner where they are needed in float64 too.
inline void LimitMemory(const Device& device, const protocol::Request& request) {
  constexpr double kLeastBytes = 2.25e9;
  constexpr double kUsualMatrices = 6;  // Of the largest size. A problem with more needs more.
  const double bytes_per_element = (request.error_ratio > 0 ? 40 : 24) * sizeof(float);
  if (!device.id.is_cuda()) return;
  double bytes = kLeastBytes;
  for (const protocol::Instance& instance : request.instances) {
    double all = 0;
    for (const auto* matrices : {&instance.inputs, &instance.outputs, &instance.scratch}) {
      for (const protocol::Matrix& each : *matrices) {
        const double share = bytes_per_element * each.rows * each.cols;
        all += share / kUsualMatrices;
        bytes = std::max({bytes, share, all});
      }
    }
  }
  c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(1.0, bytes / device.memory_bytes),
                                                     device.id.index());
}

}  // namespace lora::profiler::worker

#endif  // PROFILER_WORKER_DEVICE_H_
