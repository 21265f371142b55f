// Walks a GEMM's reduction in tiles of k. The last tile is filled up with zeros.
//
//   matmul acc = a b   =>   zero acc; for kt { matmul acc += a[:, kt] b[kt] }
//
// Bit-preserving. Unless split_chains came first, the order is assumed to be one chain.

#ifndef TRANSFORMS_TILING_TILE_REDUCTION_H_
#define TRANSFORMS_TILING_TILE_REDUCTION_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> TileReduction(ir::Program program, const Place& place, int k);

struct TileReductionArgs {
  Default<16> k;
};
extern const PassOf<TileReductionArgs> kTileReductionPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_TILE_REDUCTION_H_
