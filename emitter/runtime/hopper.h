// What a plan needs of its host for kernels that only sm_90a has.

#ifndef EMITTER_RUNTIME_HOPPER_H_
#define EMITTER_RUNTIME_HOPPER_H_

#include <cuda.h>
#include <cuda_runtime.h>

#include <array>
#include <cstdint>

#include "emitter/runtime/core.h"

// The host cannot tell a build for sm_90a from one for plain sm_90. So a kernel without a body
// allows just one thread.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define LORA_SM_90A_THREADS(threads) (threads)
#define LORA_GRID_CONSTANT __grid_constant__
#else
#define LORA_SM_90A_THREADS(threads) 1
#define LORA_GRID_CONSTANT
#endif

// Calls a function of the driver, which is looked up so that nothing links it.
#define LORA_DRIVER(function, ...) \
  lora::runtime::CallDriver<decltype(function)>(#function, __VA_ARGS__)

namespace lora::runtime {

// No two of the functions that are called have the same type. The two APIs number errors alike.
template <typename Function, typename... Arguments>
cudaError_t CallDriver(const char* name, Arguments... arguments) {
  static void* const function = [&] {
    void* found = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint(name, &found, cudaEnableDefault);
#endif
    return found;
  }();
  if (function == nullptr) return cudaErrorNotSupported;
  const auto call = [&] { return reinterpret_cast<Function*>(function)(arguments...); };
  CUresult result = call();
  // A thread has no context until its first call of the runtime that needs one.
  if (int device = 0; result == CUDA_ERROR_INVALID_CONTEXT &&
                      cudaGetDevice(&device) == cudaSuccess &&
                      cudaSetDevice(device) == cudaSuccess) {
    result = call();
  }
  return static_cast<cudaError_t>(result);
}

// The text between two lines of this file, which count from 1.
struct Lines {
  int before;
  int after;
};

// Where a kernel stands in its file, and what NVRTC has made of it.
struct KernelSource {
  const char* name;
  Lines lines;
  CUkernel compiled = nullptr;
};

// Readies `compiled` for the current device, or says what it needs. Only an extension sets this:
// any other file is built for sm_90a. It is static, or all extensions would share one.
static const char* (*compile_for_sm90a)(KernelSource& source, int shared_bytes) = nullptr;

namespace {

// Runs as it was built, or else as NVRTC compiles it.
template <typename... Parameters>
class Sm90aKernel {
 public:
  Sm90aKernel(void (*built)(Parameters...), KernelSource source)
      : built_(reinterpret_cast<const void*>(built)), source_(source) {}

  // Null once it can run on the current device.
  const char* Unmet(int shared_bytes) {
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, built_) == cudaSuccess &&
        attributes.maxThreadsPerBlock > 1)
      return Prepare(built_, 90, shared_bytes) ? nullptr : "more shared memory";
    cudaGetLastError();  // Or the caller's next launch would report it.
    if (compile_for_sm90a == nullptr) return "a Hopper GPU, and a build for sm_90a";
    return compile_for_sm90a(source_, shared_bytes);
  }

  cudaError_t Launch(dim3 grid, int threads, int shared_bytes, cudaStream_t stream,
                     const Parameters&... arguments) const {
    void* pointers[] = {static_cast<void*>(const_cast<Parameters*>(&arguments))...};
    if (source_.compiled == nullptr) {
      cudaLaunchKernel(built_, grid, threads, pointers, shared_bytes, stream);
      return cudaGetLastError();
    }
    return LORA_DRIVER(cuLaunchKernel, reinterpret_cast<CUfunction>(source_.compiled), grid.x,
                       grid.y, grid.z, threads, 1, 1, shared_bytes, stream, pointers, nullptr);
  }

 private:
  const void* const built_;
  KernelSource source_;
};

}  // namespace

// Tells TMA of a matrix, and of the boxes to copy from it.
// Each pair is along the lines, and across them.
inline cudaError_t MapTensor(CUtensorMap& map, float* data, std::array<int64_t, 2> extents,
                             int64_t stride, std::array<cuuint32_t, 2> box, bool swizzled,
                             CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT32) {
  const std::array sizes = {static_cast<cuuint64_t>(extents[0]),
                            static_cast<cuuint64_t>(extents[1])};
  const cuuint64_t stride_bytes = stride * (type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 4);
  const std::array<cuuint32_t, 2> steps = {1, 1};
  return LORA_DRIVER(cuTensorMapEncodeTiled, &map, type, 2, data, sizes.data(), &stride_bytes,
                     box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                     swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_HOPPER_H_
