// From a trial's result to its speedup, and to what its tree learns of it.

#ifndef MCTS_EVALUATE_REWARD_H_
#define MCTS_EVALUATE_REWARD_H_

#include "mcts/search/state.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// The speedup over the reference: a geometric mean over the timings at that size, on that family,
// or else over all. Nothing for a failure, or if there are none.
std::optional<double> Speedup(const profiler::Result& result, int64_t d,
                              const std::string& family = "");
inline constexpr int64_t kAnySize = 0;

inline double Reward(const profiler::Result& result) {
  return Speedup(result, kAnySize).value_or(0);
}

enum class RewardKind { kTime, kMilestone };
enum class CounterUse { kPromising, kAll, kNone };

struct TrialRules {
  RewardKind reward = RewardKind::kTime;
  CounterUse counters = CounterUse::kPromising;            // Whose are read.
  std::map<profiler::MathMode, double> compiled_speedups;  // torch.compile's; 1 if missing.

  // As `Workload::counters_from`, in a tree whose best speedup so far is `best`.
  double CountersFrom(double best) const;

  // By time, the value is the verified speedup, less at most 0.5% for what its counters show to be
  // wasted. So they order programs that the clock cannot, and never lift one over a faster one.
  //
  // By milestone it is -1 if wrong, 1 if right, 2 if also 5% faster than the reference, and 3 if
  // also 5% faster than torch.compile.
  Feedback Assess(const profiler::Result& result, profiler::MathMode mode = {}) const;
};

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_REWARD_H_
