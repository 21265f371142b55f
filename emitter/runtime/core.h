// What a plan and its host know of each other. Nothing here needs PyTorch, so a plan compiles in
// seconds, and the text that the profiler measures is the text that ships.
//
// Users' caches hold layers' plans that were compiled against these types. A change to their binary
// layout needs a new version in lora_mcts/native/toolchain.py, and a host for the old one.

#ifndef EMITTER_RUNTIME_CORE_H_
#define EMITTER_RUNTIME_CORE_H_

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "ir/order.h"

namespace lora::runtime {

enum class Element { kF32, kBf16, kF16 };

// A strided view of device memory. Strides count elements. Any memory is pointed to as floats.
struct Matrix {
  float* data;
  int64_t rows;
  int64_t cols;
  int64_t row_stride;
  int64_t col_stride;
  Element element = Element::kF32;
  bool as_it_lies = false;  // An operand that the reference does not make contiguous.
  float scale = 1;          // Multiplies a GEMM that is written here.
};

// Formulas are in postfix order, for a stack that starts with the inputs. A term is "load", which
// pushes the stack's entry number `value` again; the "constant" `value`; or one of the library's
// operations, on `value` operands.
struct Term {
  const char* operation;
  double value;
};

// Memory and library calls, on the call's stream. A failure is thrown.
class Host {
 public:
  virtual ~Host() = default;
  // The memory is not initialised, and lasts until it is released or the plan's work is done.
  virtual float* Allocate(int64_t elements) = 0;
  // Work that is already queued on the call's stream may still use it.
  virtual void Release(float* memory) = 0;
  // Whether any element is other than zero, as NaN is. Waits for the call's stream; while that is
  // being captured, it reads nothing and answers true.
  virtual bool AnySet(const float* data, int64_t elements) = 0;
  // Makes `a` and `b` contiguous first, as the reference does: the library's bits depend on it.
  virtual void Gemm(const Matrix& out, const Matrix& a, const Matrix& b) = 0;
  virtual void Add(const Matrix& out, const Matrix& a, const Matrix& b) = 0;

  // Library calls between Branch and EndBranch or Join wait only for what came before Fork, and
  // everything after Join waits for them. A host with one stream need do nothing.
  virtual void Fork() {}
  virtual void Branch() {}
  virtual void Join() {}

  // Any other formula.
  virtual void Map(const Matrix& out, std::initializer_list<Matrix> inputs,
                   std::initializer_list<Term> formula) = 0;

  // New functions come last, so that plans which were compiled without them still run.
  virtual void EndBranch() {}
};

// Each array is in the order in which the root program declares its entries.
struct Call {
  const int64_t* sizes;
  const ir::Order* orders;
  float* const* buffers;  // Inputs, then outputs. Contiguous, and aligned to 16 bytes.
  cudaStream_t stream;
  Host* host;
};

struct Plan {
  // The assumption that fails for these sizes and orders or on the current device; null if none.
  // Must have returned null on a device before `run` is used there. Reads no buffer.
  const char* (*unmet)(const Call& call);
  cudaError_t (*run)(const Call& call);
};

// Lets `kernel` use `shared_bytes` on the current device. False if the device has too little, or if
// the kernel was built for less than `least_arch`, where its body is empty.
template <typename Kernel>
bool Prepare(Kernel* kernel, int least_arch, int shared_bytes) {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess &&
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes) ==
          cudaSuccess) {
    return attributes.ptxVersion >= least_arch;
  }
  cudaGetLastError();  // Or the caller's next launch would report it.
  return false;
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_CORE_H_
