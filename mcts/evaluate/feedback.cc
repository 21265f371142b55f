#include "mcts/evaluate/feedback.h"

#include <algorithm>
#include <string>
#include <vector>

#include "mcts/evaluate/reward.h"
#include "mcts/store/journal.h"
#include "profiler/bottleneck.h"
#include "transforms/memory/load_matrices.h"
#include "transforms/memory/pack_operands.h"
#include "transforms/memory/pad.h"
#include "transforms/memory/stage_registers.h"
#include "transforms/memory/stage_result.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/stagger.h"
#include "transforms/memory/swizzle.h"
#include "transforms/memory/vectorize.h"
#include "transforms/move.h"
#include "transforms/pipelining/occupy.h"
#include "transforms/pipelining/peel_edges.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/pipelining/prefetch.h"
#include "transforms/pipelining/specialise.h"
#include "transforms/pipelining/unroll.h"
#include "transforms/tiling/slice_epilogue.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"
#include "transforms/tiling/tile_threads.h"
#include "transforms/tiling/tile_warps.h"
#include "transforms/tiling/walk_blocks.h"

namespace lora::mcts {
namespace {

using profiler::Bottleneck;
using profiler::Counters;
using transforms::Pass;

constexpr double kGreatestPenalty = 0.005;  // The noise of a timing.
constexpr double kFullLoss = 0.2;  // Of the call's time. It gives a hint its full strength.
constexpr double kMilestoneMargin = 1.05;

// The passes of which a bottleneck wants more, and those of which it wants less: see
// transforms::Amount.
struct Remedies {
  std::vector<const Pass*> more;
  std::vector<const Pass*> less;
};

Remedies RemediesOf(Bottleneck bottleneck) {
  using namespace transforms;
  switch (bottleneck) {
    case Bottleneck::kTensorPipe:
    case Bottleneck::kFmaPipe:
      return {};
    case Bottleneck::kIssue:
      return {{&kTileBlocksPass, &kTileWarpsPass, &kTileThreadsPass, &kTileReductionPass,
               &kVectorizePass, &kLoadMatricesPass, &kPeelEdgesPass, &kUnrollPass,
               &kPackOperandsPass}};
    case Bottleneck::kSharedMemory:
      return {{&kTileWarpsPass, &kTileThreadsPass, &kVectorizePass, &kLoadMatricesPass}};
    case Bottleneck::kBankConflicts:
      return {{&kSwizzlePass, &kPadPass, &kStaggerPass}};
    case Bottleneck::kL2:
    case Bottleneck::kDram:
      return {{&kTileBlocksPass, &kWalkBlocksPass, &kVectorizePass, &kStageResultPass}};
    case Bottleneck::kGlobalLatency:
      return {{&kPipelinePass, &kSpecialisePass, &kTileBlocksPass, &kTileReductionPass,
               &kStageSharedPass, &kPackOperandsPass}};
    case Bottleneck::kSharedLatency:
      return {{&kPrefetchPass, &kTileWarpsPass, &kStageRegistersPass, &kUnrollPass, &kVectorizePass,
               &kLoadMatricesPass}};
    case Bottleneck::kBarriers:
      return {{&kTileReductionPass, &kPipelinePass, &kSpecialisePass, &kPrefetchPass}};
    case Bottleneck::kOccupancy:
      return {{&kOccupyPass, &kSliceEpiloguePass}, {&kTileBlocksPass, &kTileWarpsPass}};
  }
  return {};
}

double Milestone(double speedup, double compiled_speedup) {
  if (speedup == 0) return -1;
  if (speedup < kMilestoneMargin) return 1;
  return speedup < kMilestoneMargin * compiled_speedup ? 2 : 3;
}

}  // namespace

Feedback Assess(const profiler::Result& result, const Scoring& scoring) {
  const double speedup = Reward(result);
  Feedback feedback{.value = speedup};
  if (scoring.use_counters && speedup > 0) {
    double ms = 0;
    for (const Counters& kernel : result.counters) ms += kernel.ms;
    double useful = 0;  // Counters that were not read count as the worst.
    for (const Counters& kernel : result.counters) {
      const double share = ms > 0 ? kernel.ms / ms : 0;
      useful += share * std::min(profiler::Utilisation(kernel), 1.0);
      for (const auto& [cause, loss] : profiler::Losses(kernel)) {
        const auto raise = [&, loss = loss](const Pass* pass, double Hint::*direction) {
          const transforms::Move decision{pass, {StepOf(kernel.kernel)}, pass->defaults};
          double& strength = feedback.hints[ToString(decision)].*direction;
          strength = std::min(strength + share * loss / kFullLoss, 1.0);
        };
        const Remedies remedies = RemediesOf(cause);
        for (const Pass* pass : remedies.more) raise(pass, &Hint::more);
        for (const Pass* pass : remedies.less) raise(pass, &Hint::less);
      }
    }
    feedback.value *= 1 - kGreatestPenalty * (1 - useful);
  }
  if (scoring.kind == RewardKind::kMilestone) {
    feedback.value = Milestone(speedup, scoring.compiled_speedup);
    return feedback;
  }
  for (const profiler::Timing& timing : result.timings) {
    if (timing.ms <= 0) continue;
    for (const profiler::KernelRecord& kernel : timing.kernels)
      feedback.shares[StepOf(kernel.name)] += kernel.ms / timing.ms / result.timings.size();
  }
  return feedback;
}

}  // namespace lora::mcts
