// Has a kernel make the contiguous copy of a transposed operand, which the library's GEMM needs to
// keep its order. The library would make it too, but takes the host several launches' time to.
//
//   library down { matmul T = B', X }
//     =>  step B_transpose { copy B_transposed <- B' }  library down { matmul T = B_transposed, X }
//
// Bit-preserving.

#ifndef TRANSFORMS_GRAPH_MAKE_CONTIGUOUS_H_
#define TRANSFORMS_GRAPH_MAKE_CONTIGUOUS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> MakeContiguous(ir::Program program, const std::string& step);

extern const PassOf<> kMakeContiguousPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_MAKE_CONTIGUOUS_H_
