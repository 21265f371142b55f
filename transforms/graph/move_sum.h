// Moves a sum of rows or of columns through the GEMM before it, which leaves a product of a matrix
// and a vector. The summand has to be affine in the GEMM's result.
//
//   step main { matmul AB = A, B }  step sum { reduce add Y = (AB + bias) / 2 }
//     =>  sum_operand  reduce add summed = B / 2
//         sum_product  reduce add moved = A * summed'
//         sum_offsets  reduce add offset = bias / 2
//         sum_check    whether moved + offset overflows, underflows or cancels
//         main         only if so: both steps as they were, after split_reduction and fuse
//         sum_cells    Y = the one result or the other
//
// Approximating.

#ifndef TRANSFORMS_GRAPH_MOVE_SUM_H_
#define TRANSFORMS_GRAPH_MOVE_SUM_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> MoveSum(ir::Program program, const std::string& step,
                                    const ir::Target& target);

extern const PassOf<> kMoveSumPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_MOVE_SUM_H_
