// Feeds a GEMM's instruction from registers, k terms at a time. Each thread loads the rows of a
// and the columns of b that its part of the accumulator needs, and rounds them if the order does.
//
//   matmul acc += a b   =>   for kk { copy ra <- a[:, kk]; copy rb <- b[kk]; matmul acc += ra rb }
//
// A `wgmma` takes only a from registers, and a whole tile of it at a time.
//
// Bit-preserving.

#ifndef TRANSFORMS_MEMORY_STAGE_REGISTERS_H_
#define TRANSFORMS_MEMORY_STAGE_REGISTERS_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// A `k` of 0 is the instruction's own depth.
absl::StatusOr<ir::Program> StageRegisters(ir::Program program, const Place& place, int k);

struct StageRegistersArgs {
  Default<0> k;
};
extern const PassOf<StageRegistersArgs> kStageRegistersPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_STAGE_REGISTERS_H_
