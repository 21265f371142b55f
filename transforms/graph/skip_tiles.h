// Computes a GEMM only in the cells of which a triangular mask keeps something.
//
//   step main { matmul acc = a b; map Y = select(float(row) <= float(col), acc, 0) }
//     =>  step main_cells { kept = the condition at any corner of a cell; discarded = !kept }
//         step main_fill { only where discarded; map Y = 0 }
//         step main { only where kept; ... }
//
// Bit-preserving.

#ifndef TRANSFORMS_GRAPH_SKIP_TILES_H_
#define TRANSFORMS_GRAPH_SKIP_TILES_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// A block's tile has to divide the `cell`, which is square.
absl::StatusOr<ir::Program> SkipTiles(ir::Program program, const std::string& step, int cell);

struct SkipTilesArgs {
  Default<128> cell;
};
extern const PassOf<SkipTilesArgs> kSkipTilesPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_SKIP_TILES_H_
