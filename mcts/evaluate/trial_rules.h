// What is read of each trial, and how it is scored.

#ifndef MCTS_EVALUATE_TRIAL_RULES_H_
#define MCTS_EVALUATE_TRIAL_RULES_H_

#include <map>

#include "mcts/evaluate/feedback.h"
#include "mcts/search/options.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// Whose counters are read.
enum class CounterUse { kPromising, kAll, kNone };

struct TrialRules {
  RewardKind reward = RewardKind::kTime;
  CounterUse counters = CounterUse::kPromising;
  std::map<profiler::MathMode, double> compiled_speedups;  // torch.compile's; 1 if missing.

  Scoring ScoringIn(profiler::MathMode mode) const {
    return {reward, counters != CounterUse::kNone,
            compiled_speedups.contains(mode) ? compiled_speedups.at(mode) : 1};
  }

  // As `Workload::counters_from`, in a tree whose best speedup so far is `best`.
  double CountersFrom(double best) const {
    constexpr double kPromising = 0.97;
    constexpr double kAny = 1e-9;
    if (counters == CounterUse::kNone) return 0;
    return counters == CounterUse::kAll || best == 0 ? kAny : kPromising * best;
  }
};

// Whether any part of the search has been swapped for a rival, to compare the two.
inline bool IsVariant(const SearchOptions& search, RewardKind reward) {
  return search != SearchOptions{search.seed} || reward != RewardKind::kTime;
}

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_TRIAL_RULES_H_
