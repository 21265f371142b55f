// Lengthens the lines of a GEMM's shared tiles by `a` and `b` elements, so that lanes in one
// column meet different banks.
//
//   sa: (128 : 32, 32 : 1)   =>   sa: (128 : 36, 32 : 1)
//
// Bit-preserving.

#ifndef TRANSFORMS_MEMORY_PAD_H_
#define TRANSFORMS_MEMORY_PAD_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Pad(const ir::Program& program, const Place& place, int a, int b);

struct PadArgs {
  Default<0> a;
  Default<0> b;
};
extern const PassOf<PadArgs> kPadPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_PAD_H_
