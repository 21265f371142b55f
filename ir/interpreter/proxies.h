// Finds missing proxy fences. TMA and `wgmma` reach shared memory through the async proxy, and a
// thread's loads and stores through the generic one. No barrier orders the two: the thread has to
// fence after its access, and before the barrier. The other way round, completion is the fence.

#ifndef IR_INTERPRETER_PROXIES_H_
#define IR_INTERPRETER_PROXIES_H_

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/interpreter/races.h"

namespace lora::ir::interpreter {

// Of one element of shared memory, through the generic proxy.
struct GenericTouches {
  Touch write;
  Crowd reads;
};

// Of one block.
class ProxyFences {
 public:
  explicit ProxyFences(size_t threads = 0) : times_(threads) {}

  // The thread's earlier touches must have earlier times than `fence`.
  void Add(const Touch& fence) { times_[fence.agent].push_back(fence.time); }

  // The touch, if any, that no fence puts before an access through the async proxy.
  std::optional<Hazard> Missing(const GenericTouches& element, const Moment& now,
                                bool writes) const {
    const auto unfenced = [&](const Touch& earlier) {
      if (earlier.agent < 0) return false;
      const std::vector<int>& times = times_[earlier.agent];
      const auto next = std::upper_bound(times.begin(), times.end(), earlier.time);
      return next == times.end() || now.RacesWith({earlier.block, *next, earlier.agent});
    };
    if (unfenced(element.write)) return Hazard{Hazard::Kind::kWrite, element.write};
    const Touch* read = writes ? element.reads.Find(unfenced) : nullptr;
    if (read != nullptr) return Hazard{Hazard::Kind::kRead, *read};
    return std::nullopt;
  }

 private:
  std::vector<std::vector<int>> times_;  // For each thread, ascending.
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_PROXIES_H_
