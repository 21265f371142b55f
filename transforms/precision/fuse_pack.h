// Splits a on its way from shared memory to registers, in place of the step that packs it. The
// operand is then read where it lies, and split again for each tile of columns: a gain if those are
// few. After `transpose` the same serves b.
//
//   step split_a { map parts[high] = f(W); map parts[low] = g(W) }
//   kernel { copy tile <- parts; copy a <- tile; matmul ... }
//     =>  kernel { copy tile <- W; map a[high] = f(tile); map a[low] = g(tile); matmul ... }
//
// Bit-preserving.

#ifndef TRANSFORMS_PRECISION_FUSE_PACK_H_
#define TRANSFORMS_PRECISION_FUSE_PACK_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// The matrix that is packed into `a`, which is a view of global memory with k along its columns.
// Refused unless a kernel could do that packing in its place.
absl::StatusOr<ir::View> UnpackedOperand(const ir::Program& program, const ir::View& a);

absl::StatusOr<ir::Program> FusePack(ir::Program program, const std::string& step);

extern const PassOf<> kFusePackPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_FUSE_PACK_H_
