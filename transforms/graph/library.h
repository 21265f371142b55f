// Leaves a step to the library that the reference calls.
//
//   step down { matmul T = Bᵀ X }   =>   library down { matmul T = Bᵀ X }
//
// Bit-preserving, whatever order the library takes. A map costs a call for each of its operations,
// so lowering gives it to a kernel unless this pass has had it.

#ifndef TRANSFORMS_GRAPH_LIBRARY_H_
#define TRANSFORMS_GRAPH_LIBRARY_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> LeaveToLibrary(ir::Program program, const std::string& step);

extern const PassOf<> kLibraryPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_LIBRARY_H_
