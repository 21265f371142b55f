// Guards a split GEMM that has no tolerance check. Its operands have one scale for each row of a
// and column of b, and whatever lies far below that scale underflows in fp16.
//
//   fast  acc = ...; Y = f(acc)
//     =>  ranges  of each row and column: how well one scale covers it
//         fast    acc = ...; marks the sums that are tiny beside their scales; Y = f(acc)
//         check   only where some row or column is uneven: flags the tiles whose marks are
//                 no matter of chance
//         exact   only where flagged: the step on its fp32 operands, with a blocked sum
//
// The sums are judged before the epilogue sees them, so that may be any formula.
//
// The new steps are kernels at once, and the search leaves them alone: its inputs never reach
// `exact`. docs/layers.md gives the thresholds.

#ifndef TRANSFORMS_PRECISION_RANGE_GUARD_H_
#define TRANSFORMS_PRECISION_RANGE_GUARD_H_

#include <array>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/precision/split_precision.h"

namespace lora::transforms {

// `program` has had `step` split with no fallback. Its step number `clear` zeroes scratch, others
// scan a's rows and b's columns for `line_max`, and number `fast` gives the result.
absl::StatusOr<ir::Program> GuardRange(ir::Program program, size_t clear, size_t fast,
                                       const ir::Step& step,
                                       const std::array<ir::Buffer, 2>& line_max,
                                       const SplitPrecisionArgs& options, const ir::Target& target);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_RANGE_GUARD_H_
