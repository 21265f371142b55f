// What a plan needs of its host for kernels that only a build for sm_90a has.

#ifndef EMITTER_RUNTIME_HOPPER_H_
#define EMITTER_RUNTIME_HOPPER_H_

#include <cuda.h>
#include <cuda_runtime.h>

#include <array>
#include <cstdint>

// The host cannot tell such a build from one for plain sm_90. So a kernel without a body allows
// just one thread.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define LORA_SM_90A_THREADS(threads) (threads)
#define LORA_GRID_CONSTANT __grid_constant__
#else
#define LORA_SM_90A_THREADS(threads) 1
#define LORA_GRID_CONSTANT
#endif

namespace lora::runtime {

// Whether the current device runs a build of `kernel` that has a body.
template <typename Kernel>
bool IsBuiltForSm90a(Kernel* kernel) {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess)
    return attributes.maxThreadsPerBlock > 1;
  cudaGetLastError();  // Or the caller's next launch would report it.
  return false;
}

// Tells TMA of a matrix, and of the boxes to copy from it.
// Each pair is along the lines, and across them. The driver's function is looked up, so nothing
// links the driver.
inline cudaError_t MapTensor(CUtensorMap& map, float* data, std::array<int64_t, 2> extents,
                             int64_t stride, std::array<cuuint32_t, 2> box, bool swizzled,
                             CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT32) {
  static const auto encode = [] {
    constexpr char kName[] = "cuTensorMapEncodeTiled";
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  if (encode == nullptr) return cudaErrorNotSupported;
  const std::array sizes = {static_cast<cuuint64_t>(extents[0]),
                            static_cast<cuuint64_t>(extents[1])};
  const cuuint64_t stride_bytes = stride * (type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 4);
  const std::array<cuuint32_t, 2> steps = {1, 1};
  const CUresult result =
      encode(&map, type, 2, data, sizes.data(), &stride_bytes, box.data(), steps.data(),
             CU_TENSOR_MAP_INTERLEAVE_NONE,
             swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_HOPPER_H_
