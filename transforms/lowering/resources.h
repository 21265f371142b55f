// Places a kernel's buffers in shared memory, and holds the kernel to its target's limits.

#ifndef TRANSFORMS_LOWERING_RESOURCES_H_
#define TRANSFORMS_LOWERING_RESOURCES_H_

#include "absl/status/status.h"
#include "ir/program.h"
#include "ir/target.h"

namespace lora::transforms {

// Sets every shared buffer's offset. Rings that are never in use together share their memory, since
// acquiring a ring waits for everything released before it.
ir::Step PlanSharedMemory(ir::Step kernel);

// Refuses what cannot launch, or cannot keep its accumulator in registers.
absl::Status CheckResources(const ir::Step& step, const ir::Target& target);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_RESOURCES_H_
