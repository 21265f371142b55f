// The fixed passes that turn a scheduled program into calls of instructions.

#ifndef TRANSFORMS_LOWERING_LOWER_H_
#define TRANSFORMS_LOWERING_LOWER_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/target.h"

namespace lora::transforms {

// Gives open steps to the library, or auxiliary ones their default schedule. In each kernel: plans
// shared memory, synchronises, expands tile operations with guards at the edges, then simplifies
// and hoists indices. Refuses a kernel that is only partly scheduled, naming the pass it lacks, or
// one that exceeds `target`.
absl::StatusOr<ir::Program> Lower(const ir::Program& scheduled, const ir::Target& target);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_LOWER_H_
