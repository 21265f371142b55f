#include "mcts/evaluate/reward.h"

#include <algorithm>

#include "mcts/search/statistics.h"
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
using transforms::Pass;

constexpr double kGreatestPenalty = 0.005;  // The noise of a timing.
constexpr double kFullLoss = 0.2;  // Of the call's time. It gives a hint its full strength.
constexpr double kMilestoneMargin = 1.05;
constexpr double kPromising = 0.97;  // Of the best speedup.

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

// `share` is the kernel's, of the call's time.
void AddHints(const profiler::Counters& kernel, double share, Hints& hints) {
  const auto hint_at = [&](const Pass* pass) -> Hint& {
    return hints[ToString(transforms::Move{pass, {StepOf(kernel.kernel)}, pass->defaults})];
  };
  for (const auto& [cause, loss] : profiler::Losses(kernel)) {
    const auto raise = [by = share * loss / kFullLoss](double& hint) {
      hint = std::min(hint + by, 1.0);
    };
    for (const Pass* pass : RemediesOf(cause).more) raise(hint_at(pass).more);
    for (const Pass* pass : RemediesOf(cause).less) raise(hint_at(pass).less);
  }
}

}  // namespace

std::optional<double> Speedup(const profiler::Result& result, int64_t d,
                              const std::string& family) {
  std::vector<double> speedups;
  for (const profiler::Timing& timing : result.timings) {
    if ((d == kAnySize || timing.d == d) && (family.empty() || timing.family == family))
      speedups.push_back(timing.reference_ms / timing.ms);
  }
  // A time of zero is a broken measurement, not a fast program.
  const double mean = GeometricMean(speedups);
  return result.verdict == profiler::Verdict::kPassed && std::isnormal(mean) ? std::optional(mean)
                                                                             : std::nullopt;
}

double TrialRules::CountersFrom(double best) const {
  constexpr double kAny = 1e-9;
  if (counters == CounterUse::kNone) return 0;
  return counters == CounterUse::kAll || best == 0 ? kAny : kPromising * best;
}

Feedback TrialRules::Assess(const profiler::Result& result, profiler::MathMode mode) const {
  const double speedup = Reward(result);
  if (speedup == 0) return {.value = reward == RewardKind::kMilestone ? -1.0 : 0};
  Feedback feedback{.value = speedup};
  if (counters != CounterUse::kNone) {
    double ms = 0;
    for (const profiler::Counters& kernel : result.counters) ms += kernel.ms;
    for (const auto& kernel : result.counters)
      AddHints(kernel, ms > 0 ? kernel.ms / ms : 0, feedback.hints);
    // Counters that were not read count as the worst.
    feedback.value *= 1 - kGreatestPenalty * (1 - Utilisation(result.counters).value_or(0));
  }
  if (reward == RewardKind::kMilestone) {
    const double compiled = compiled_speedups.contains(mode) ? compiled_speedups.at(mode) : 1;
    feedback.value = speedup < kMilestoneMargin ? 1 : speedup < kMilestoneMargin * compiled ? 2 : 3;
    return feedback;
  }
  for (const profiler::Timing& timing : result.timings) {
    for (const profiler::KernelRecord& kernel : timing.kernels)
      feedback.shares[StepOf(kernel.name)] += kernel.ms / timing.ms / result.timings.size();
  }
  return feedback;
}

}  // namespace lora::mcts
