#include "transforms/lowering/resources.h"

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/lowering/boxes.h"
#include "transforms/support/tiles.h"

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
  for (const std::string& name : ProducedRing(kernel)) lifetimes[name] = {};
  return lifetimes;
}

}  // namespace

std::set<std::string> ProducedRing(const ir::Step& kernel) {
  std::set<std::string> ring;
  ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
    if (map.async && kernel.producers > 0) ring.insert(map.out.buffer);
  });
  return ring;
}

bool UsesTma(const ir::Step& kernel) {
  bool found = false;
  ir::ForEach<ir::Map>(kernel.body,
                       [&](const ir::Map& map) { found |= map.async && !map.instruction.empty(); });
  return found;
}

RegisterShares ShareRegisters(const ir::Step& kernel) {
  constexpr int kGranule = 8;
  const int warps = kernel.warps + kernel.producers;
  const int at_launch = ir::kRegistersPerSm / ir::Threads(kernel) / kGranule * kGranule;
  // Producers that copy by themselves have addresses and guards to keep.
  const int producer = UsesTma(kernel) ? 40 : 56;
  if (at_launch > ir::kMaxRegistersPerThread)
    return {ir::kMaxRegistersPerThread, producer, ir::kMaxRegistersPerThread};
  const int left = at_launch * warps - producer * kernel.producers;
  return {at_launch, producer, left / kernel.warps / kGranule * kGranule};
}

ir::Step PlanSharedMemory(ir::Step kernel) {
  std::map<std::string, Lifetime> lifetimes = RingLifetimes(kernel);
  std::set<std::string> boxed = ProducedRing(kernel);
  ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
    if (IsBoxStore(map)) boxed.insert(map.in[0].buffer);
  });
  std::vector<const ir::Buffer*> placed;
  for (ir::Buffer& buffer : kernel.buffers) {
    if (buffer.space != ir::Space::kShared) continue;
    int64_t offset = 0;
    for (const ir::Buffer* other : placed) {
      if (!lifetimes[buffer.name].Overlaps(lifetimes[other->name])) continue;
      offset = std::max(offset, *other->byte_offset + ir::SharedBytes(*other));
    }
    // TMA and `wgmma` swizzle by address.
    const int64_t alignment =
        boxed.contains(buffer.name) ? ir::SwizzlePeriod(buffer.type) * ir::BytesOf(buffer.type) : 1;
    buffer.byte_offset = (offset + alignment - 1) / alignment * alignment;
    placed.push_back(&buffer);
  }
  return kernel;
}

absl::Status CheckResources(const ir::Step& step, const ir::Target& target) {
  constexpr int kLeastOtherRegisters = 24;
  constexpr int kMbarrierBytes = 512;  // Room for two for each of 32 stages.
  if (step.warps == 0) return absl::OkStatus();
  const int threads = ir::Threads(step);
  if (threads > ir::kMaxThreadsPerBlock) {
    return Refusal("needs ", threads, " threads; a block allows ", ir::kMaxThreadsPerBlock);
  }
  const int64_t shared_bytes =
      ir::SharedBytes(PlanSharedMemory(step)) + (step.producers > 0 ? kMbarrierBytes : 0);
  if (shared_bytes > target.shared_bytes_per_block) {
    return Refusal("needs ", shared_bytes, " bytes of shared memory; ", target.Name(), " allows ",
                   target.shared_bytes_per_block);
  }
  const auto registers = static_cast<int>(AccumulatorRegisters(step) + kLeastOtherRegisters);
  const int share = step.producers > 0 ? ShareRegisters(step).consumer : ir::kMaxRegistersPerThread;
  if (registers > share) return Refusal("needs ", registers, " registers; a thread has ", share);
  if (step.producers > 0) {
    return step.resident_blocks == 1
               ? absl::OkStatus()
               : Refusal("a block with producers takes all of an SM's registers");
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
