// Runs a library step on a second stream, beside the steps that neither need it nor feed it. It
// moves to just before the first that needs it.
//
//   library down { T = ... }  kernel scan { ... }  kernel main { ... T ... }
//     =>  kernel scan { ... }  library down beside 1 { T = ... }  kernel main { ... T ... }
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_OVERLAP_H_
#define TRANSFORMS_PIPELINING_OVERLAP_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Overlap(ir::Program program, const std::string& step);

extern const PassOf<> kOverlapPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_OVERLAP_H_
