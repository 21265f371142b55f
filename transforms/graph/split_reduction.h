// Folds each cell of a reduction's axis first, and the cells in a second step. A tile holds whole
// cells, so `fuse` can then make the first an epilogue, and the GEMM's result is never stored.
//
//   step sum { reduce add Y[m:1, n:0] = f(AB) }
//     =>  step sum { reduce add cells[m, {16:0, n / 16}] = f(AB) }
//         step sum_cells { reduce add Y = cells[0 +: m, 0 +: n / 16 by 16] }
//
// Approximating, since a sum has another order. No update is atomic, so every call gives the same
// bits.

#ifndef TRANSFORMS_GRAPH_SPLIT_REDUCTION_H_
#define TRANSFORMS_GRAPH_SPLIT_REDUCTION_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

struct SplitReductionArgs {
  Default<16> cell;  // One warp has to hold it, and a warp group's warps have 16 rows.
};

absl::StatusOr<ir::Program> SplitReduction(ir::Program program, const std::string& step,
                                           const SplitReductionArgs& with = {});

extern const PassOf<SplitReductionArgs> kSplitReductionPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_SPLIT_REDUCTION_H_
