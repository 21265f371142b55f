// What a trial's result tells its tree: a value, each kernel's share of the time, and which
// decisions to question.

#ifndef MCTS_EVALUATE_FEEDBACK_H_
#define MCTS_EVALUATE_FEEDBACK_H_

#include "mcts/search/state.h"
#include "profiler/result.h"

namespace lora::mcts {

enum class RewardKind { kTime, kMilestone };

struct Scoring {
  RewardKind kind = RewardKind::kTime;
  bool use_counters = true;
  double compiled_speedup = 1;  // torch.compile's, over the reference. Only milestones need it.
};

// By time, the value is the verified speedup, less at most 0.5% for what its counters show to be
// wasted. So they order programs that the clock cannot, and never lift one over a faster one.
//
// By milestone it is -1 if wrong, 1 if right, 2 if also 5% faster than the reference, and 3 if also
// 5% faster than torch.compile.
Feedback Assess(const profiler::Result& result, const Scoring& scoring);

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_FEEDBACK_H_
