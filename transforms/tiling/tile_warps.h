// Gives each warp m x n elements of a block's tile, which sets the number of warps.
//
//   acc: (128, 128)   =>   acc: (64 x 2 warps, 64 x 2 warps)
//
// Bit-preserving.

#ifndef TRANSFORMS_TILING_TILE_WARPS_H_
#define TRANSFORMS_TILING_TILE_WARPS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> TileWarps(ir::Program program, const std::string& step, int m, int n);

struct TileWarpsArgs {
  Default<32> m;
  Default<64> n;
};
extern const PassOf<TileWarpsArgs> kTileWarpsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_TILE_WARPS_H_
