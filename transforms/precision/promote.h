// Sums each tile of the reduction from zero, and adds that to the total in fp32. The error of one
// long chain grows with its length, and faster on tensor cores, which truncate.
//
//   for kt { for kk { matmul acc += a, b } }
//     =>  for kt { zero part; for kk { matmul part += a, b }; map acc = acc + part }
//
// Approximating: the sum is blocked, which rounds differently.

#ifndef TRANSFORMS_PRECISION_PROMOTE_H_
#define TRANSFORMS_PRECISION_PROMOTE_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Promote(ir::Program program, const Place& place);

extern const PassOf<> kPromotePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_PROMOTE_H_
