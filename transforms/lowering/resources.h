// Places a kernel's buffers in shared memory, and holds the kernel to its target's limits.

#ifndef TRANSFORMS_LOWERING_RESOURCES_H_
#define TRANSFORMS_LOWERING_RESOURCES_H_

#include <set>
#include <string>

#include "absl/status/status.h"
#include "ir/program.h"
#include "ir/target.h"

namespace lora::transforms {

// The buffers that the kernel's producers fill; none without producers.
std::set<std::string> ProducedRing(const ir::Step& kernel);

bool UsesTma(const ir::Step& kernel);

// The registers of one thread, in a block that has producers and an SM to itself.
struct RegisterShares {
  int at_launch;
  int producer;
  int consumer;  // With what the producers give up.
};

RegisterShares ShareRegisters(const ir::Step& kernel);

// Sets every shared buffer's offset. Rings that are never in use together share their memory, since
// acquiring a ring waits for everything released before it.
ir::Step PlanSharedMemory(ir::Step kernel);

// Refuses what cannot launch, or cannot keep its accumulator in registers.
absl::Status CheckResources(const ir::Step& step, const ir::Target& target);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_RESOURCES_H_
