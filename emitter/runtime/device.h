// What kernels need besides their instructions. NVRTC compiles this too, and has no headers.

#ifndef EMITTER_RUNTIME_DEVICE_H_
#define EMITTER_RUNTIME_DEVICE_H_

#include <cuda_runtime.h>

#include <cstdint>

#include "ir/order.h"

#ifdef __CUDACC__
__device__ inline int64_t mul64(int a, int b) { return int64_t{a} * b; }
#endif

#endif  // EMITTER_RUNTIME_DEVICE_H_
