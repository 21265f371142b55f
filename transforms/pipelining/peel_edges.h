// Gives the copies in a GEMM's loop a second version without guards, for tiles that lie wholly
// inside their matrices. One test for the block replaces one for each access.
//
//   copy s <- a[kt, guarded]
//     =>  if tile is inside { copy s <- a[kt] } else { copy s <- a[kt, guarded] }
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_PEEL_EDGES_H_
#define TRANSFORMS_PIPELINING_PEEL_EDGES_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> PeelEdges(ir::Program program, const Place& place);

extern const PassOf<> kPeelEdgesPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_PEEL_EDGES_H_
