// Loads a GEMM's operands to registers one step ahead, also from one tile to the next, so that
// the last step of a tile hides the barrier and the first loads behind it.
//
//   for kt { wait; for kk { copy r <- s[kk]; matmul r }; release }
//     =>  wait; copy next <- s[0]
//         for kt { for kk but the last { copy r <- next; copy next <- s[kk + 1]; matmul r }
//                  release; wait; copy r <- next; copy next <- s@(kt + 1)[0]; matmul r }
//
// The loads after the last tile read stale shared memory, and nothing uses them.
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_PREFETCH_H_
#define TRANSFORMS_PIPELINING_PREFETCH_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Prefetch(ir::Program program, const Place& place);

extern const PassOf<> kPrefetchPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_PREFETCH_H_
