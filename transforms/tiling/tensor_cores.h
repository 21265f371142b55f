// Computes a kernel's GEMMs by TF32 `mma.sync`, and lays the accumulators out as it wants them.
//
//   acc: (64 x 2 warps, ...)   =>   acc: (8 lanes x 2 x 2 warps x 4, ...);  matmul using mma
//
// Bit-preserving, assuming that the reference's arithmetic is `first` in the kernel's first GEMM
// and `rest` in the others. Libraries do take FMA for a skinny GEMM beside TF32 for a large one.

#ifndef TRANSFORMS_TILING_TENSOR_CORES_H_
#define TRANSFORMS_TILING_TENSOR_CORES_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/order.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> UseTensorCores(ir::Program program, const std::string& step,
                                           ir::Arithmetic first, ir::Arithmetic rest,
                                           const ir::Target& target);

struct TensorCoresArgs {
  static constexpr ir::Arithmetic kSame = ir::kUnknownArithmetic;

  Default<ir::kTf32Even> rounding;
  Default<kSame> rest;
};
extern const PassOf<TensorCoresArgs> kTensorCoresPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_TENSOR_CORES_H_
