#include "transforms/lowering/resources.h"

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/estimates.h"

namespace lora::transforms {
namespace {

// Positions in the text of the kernel. A ring is refilled whenever a loop around it comes back.
struct Lifetime {
  int first = 0;
  int last = std::numeric_limits<int>::max();

  bool Overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

std::map<std::string, Lifetime> RingLifetimes(const ir::Step& kernel) {
  std::map<std::string, Lifetime> lifetimes;
  int position = 0;
  ir::ForEach<ir::Sync>(kernel.body, [&](const ir::Sync& sync) {
    ++position;
    for (const std::string& name : sync.ring) {
      lifetimes.try_emplace(name, Lifetime{position}).first->second.last = position;
    }
  });
  return lifetimes;
}

}  // namespace

ir::Step PlanSharedMemory(ir::Step kernel) {
  std::map<std::string, Lifetime> lifetimes = RingLifetimes(kernel);
  std::vector<const ir::Buffer*> placed;
  for (ir::Buffer& buffer : kernel.buffers) {
    if (buffer.space != ir::Space::kShared) continue;
    int64_t offset = 0;
    for (const ir::Buffer* other : placed) {
      if (!lifetimes[buffer.name].Overlaps(lifetimes[other->name])) continue;
      offset = std::max(offset, *other->byte_offset + ir::SharedBytes(*other));
    }
    buffer.byte_offset = offset;
    placed.push_back(&buffer);
  }
  return kernel;
}

absl::Status CheckResources(const ir::Step& step, const ir::Target& target) {
  constexpr int kLeastOtherRegisters = 24;
  if (step.warps == 0) return absl::OkStatus();
  const int threads = ir::Threads(step);
  if (threads > ir::kMaxThreadsPerBlock) {
    return Refusal("needs ", threads, " threads; a block allows ", ir::kMaxThreadsPerBlock);
  }
  const int64_t shared_bytes = ir::SharedBytes(PlanSharedMemory(step));
  if (shared_bytes > target.shared_bytes_per_block) {
    return Refusal("needs ", shared_bytes, " bytes of shared memory; ", target.Name(), " allows ",
                   target.shared_bytes_per_block);
  }
  const auto registers = static_cast<int>(AccumulatorRegisters(step) + kLeastOtherRegisters);
  if (registers > ir::kMaxRegistersPerThread) {
    return Refusal("needs ", registers, " registers; a thread has ", ir::kMaxRegistersPerThread);
  }
  const int resident = ir::ResidentBlocks(target, threads, registers, shared_bytes);
  if (resident < step.resident_blocks) {
    return Refusal("an SM of ", target.Name(), " holds ", resident, " blocks of ", threads,
                   " threads with ", registers, " registers and ", shared_bytes,
                   " bytes of shared memory, not ", step.resident_blocks);
  }
  return absl::OkStatus();
}

}  // namespace lora::transforms
