// Unrolls the loop over the steps of a GEMM's tile, so that its addresses become constants and
// loads can move ahead of the arithmetic.
//
//   for kk in 16 { ... }   =>   for kk in 16 unrolled { ... }
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_UNROLL_H_
#define TRANSFORMS_PIPELINING_UNROLL_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// A `factor` of 0 unrolls the whole loop.
absl::StatusOr<ir::Program> Unroll(ir::Program program, const Place& place, int factor);

struct UnrollArgs {
  Default<0> factor;
};
extern const PassOf<UnrollArgs> kUnrollPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_UNROLL_H_
