// Frees a repair's gathers of bank conflicts. Its lanes read rows of a that only the data decide,
// so no layout can keep them apart. Instead each lane runs one vector further along k than its
// neighbour: in a tile whose rows span all the banks, that alone decides the bank.
//
//   for kt < n { copy s <- a[kt]; matmul s }
//     =>  zero s@0;  for kt < n + 1 { copy s@(kt + 1) <- a[kt]; matmul s@kt stagger 4 }
//
// A lane's terms then lie in two stages, so the ring needs one more.
//
// Bit-preserving: a lane only adds zeros before its chain and after it.

#ifndef TRANSFORMS_MEMORY_STAGGER_H_
#define TRANSFORMS_MEMORY_STAGGER_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Stagger(ir::Program program, const Place& place);

extern const PassOf<> kStaggerPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_STAGGER_H_
