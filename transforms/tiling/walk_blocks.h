// Makes blocks walk the tiles in groups of `rows` tile rows, column by column, so that those
// running together share more of their operands in L2.
//
//   for bm, bn in blocks { ... }   =>   for block in blocks { let bm = ...; let bn = ...; ... }
//
// Bit-preserving.

#ifndef TRANSFORMS_TILING_WALK_BLOCKS_H_
#define TRANSFORMS_TILING_WALK_BLOCKS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> WalkBlocks(ir::Program program, const std::string& step, int rows);

struct WalkBlocksArgs {
  Default<8> rows;
};
extern const PassOf<WalkBlocksArgs> kWalkBlocksPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_WALK_BLOCKS_H_
