// Copies a GEMM's operand tiles to shared memory, as a ring of one stage.
//
//   matmul acc += a[kt] b[kt]
//     =>  acquire; copy sa <- a[kt]; copy sb <- b[kt]; commit; wait; matmul acc += sa sb; release
//
// Bit-preserving.

#ifndef TRANSFORMS_MEMORY_STAGE_SHARED_H_
#define TRANSFORMS_MEMORY_STAGE_SHARED_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// `a_along` and `b_along` are the dimensions that become contiguous: ir::kRows or ir::kCols.
absl::StatusOr<ir::Program> StageShared(ir::Program program, const Place& place, int a_along,
                                        int b_along);

// Takes a later GEMM through the first one's tiles instead, so that one ring serves both.
absl::StatusOr<ir::Program> StageInFirstTiles(ir::Program program, const Place& place);

struct StageSharedArgs {
  Default<ir::kCols> a_along;
  Default<ir::kCols> b_along;
  Default<false> in_first_tiles;
};
extern const PassOf<StageSharedArgs> kStageSharedPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_STAGE_SHARED_H_
