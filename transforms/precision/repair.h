// Computes again just the outputs that a fast path has marked, rather than their whole cells.
//
//   fast { ...; flagged |= Y is NaN };  step { only where flagged; ... }
//     =>  fast   { ...; marked |= Y is NaN }
//         repair { only where marked; compact Y else flagged; ... }
//         step   { only where flagged; ... }
//
// The repair is the step's own text, so it sums in the reference's order. It lists the marked rows
// of each panel: one column for FMAs, and for tensor cores the eight that an MMA computes together.
// A cell with more than `slots` rows in one list is still left to the step.
//
// With `packed`, it reads the fp16 words of `f16_drift`, which are half as many bytes. A cell with
// a marked output whose row or column lost bits in those is left to the step too.
//
// Approximating: the other outputs of a marked cell keep the fast path's values.

#ifndef TRANSFORMS_PRECISION_REPAIR_H_
#define TRANSFORMS_PRECISION_REPAIR_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// `step` is the exact step of split_precision.
absl::StatusOr<ir::Program> Repair(ir::Program program, const std::string& step, int slots,
                                   bool packed);

struct RepairArgs {
  Default<32> slots;
  Default<false> packed;
};
extern const PassOf<RepairArgs> kRepairPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_REPAIR_H_
