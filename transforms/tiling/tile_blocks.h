// Makes a step a kernel, in which each block computes one m x n tile of the output.
//
//   matmul Y = W X
//     =>  for bm, bn in blocks { matmul acc = W[bm] X[:, bn]; copy Y[bm, bn] <- acc }
//
// A scaled GEMM becomes a plain one, and a map that scales its accumulator. Bit-preserving.

#ifndef TRANSFORMS_TILING_TILE_BLOCKS_H_
#define TRANSFORMS_TILING_TILE_BLOCKS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> TileBlocks(ir::Program program, const std::string& step, int m, int n);

struct TileBlocksArgs {
  Default<128> m;
  Default<128> n;
};
extern const PassOf<TileBlocksArgs> kTileBlocksPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_TILE_BLOCKS_H_
