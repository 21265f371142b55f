// Loads a tensor-core GEMM's operands by `ldmatrix`, four registers of every lane at once, where
// their shared tile is contiguous along k.
//
//   copy ra <- sa[:, kk]   =>   copy ra <- sa[:, kk] x4 using ldmatrix.x4
//
// Bit-preserving.

#ifndef TRANSFORMS_MEMORY_LOAD_MATRICES_H_
#define TRANSFORMS_MEMORY_LOAD_MATRICES_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> LoadMatrices(ir::Program program, const Place& place);

extern const PassOf<> kLoadMatricesPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_LOAD_MATRICES_H_
