// Holds the compiler to so few registers that an SM runs `blocks` blocks at once, and one block's
// arithmetic covers another's barriers and epilogue.
//
//   kernel main   =>   kernel main, 2 resident
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_OCCUPY_H_
#define TRANSFORMS_PIPELINING_OCCUPY_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Occupy(ir::Program program, const std::string& step, int blocks);

struct OccupyArgs {
  Default<2> blocks;
};
extern const PassOf<OccupyArgs> kOccupyPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_OCCUPY_H_
