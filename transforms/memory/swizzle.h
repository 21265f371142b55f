// Permutes runs of `a` and `b` elements within the lines of a GEMM's shared tiles, differently
// in each line, so that lanes in one column meet different banks. Unlike padding it takes no
// memory.
//
//   sa: (128, 32)   =>   sa: (128, 32) swizzled
//
// Bit-preserving. A run of 0 leaves that tile alone.

#ifndef TRANSFORMS_MEMORY_SWIZZLE_H_
#define TRANSFORMS_MEMORY_SWIZZLE_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Swizzle(const ir::Program& program, const Place& place, int a, int b);

struct SwizzleArgs {
  Default<0> a;
  Default<0> b;
};
extern const PassOf<SwizzleArgs> kSwizzlePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_SWIZZLE_H_
