// Gives each thread m x n elements of its warp's tile, to compute by fused multiply-adds. They come
// in squares of 4 x 4, so that operands load as vectors that lie side by side across the lanes.
//
//   acc: (64 x 2 warps, ...)   =>   acc: (4 x 8 lanes x 2 warps x 2, ...);  matmul using fma
//
// Bit-preserving, assuming that the reference's arithmetic is FMA, in blocks if `blocked`.

#ifndef TRANSFORMS_TILING_TILE_THREADS_H_
#define TRANSFORMS_TILING_TILE_THREADS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> TileThreads(ir::Program program, const std::string& step, int m, int n,
                                        bool blocked);

struct TileThreadsArgs {
  Default<8> m;
  Default<8> n;
  Default<false> blocked;
};
extern const PassOf<TileThreadsArgs> kTileThreadsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_TILE_THREADS_H_
