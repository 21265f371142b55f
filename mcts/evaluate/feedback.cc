#include "mcts/evaluate/feedback.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/strip.h"
#include "mcts/evaluate/reward.h"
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
#include "transforms/pipelining/occupy.h"
#include "transforms/pipelining/peel_edges.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/pipelining/prefetch.h"
#include "transforms/pipelining/specialise.h"
#include "transforms/pipelining/unroll.h"
#include "transforms/priors/amount.h"
#include "transforms/space.h"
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

// None if the choice declines its pass. A replayed journal may hold any label.
double Amount(const std::string& text) {
  const absl::StatusOr<std::vector<transforms::Label>> labels = transforms::ParseLabels(text);
  return !labels.ok() || labels->front().declines ? 0 : Amount(labels->front().move);
}

// By decision, the shares of the call's time that more of its pass, and less, might win back.
struct Wishes {
  std::map<std::string, double> more;
  std::map<std::string, double> less;

  double operator()(const Answer& taken, const std::string& other) const {
    if (!more.contains(taken.decision) && !less.contains(taken.decision)) return 0;
    const double change = Amount(other) - Amount(taken.label);
    const std::map<std::string, double>& losses = change > 0 ? more : less;
    const auto loss = losses.find(taken.decision);
    return change == 0 || loss == losses.end() ? 0 : std::min(loss->second / kFullLoss, 1.0);
  }
};

// "plan::main_kernel" is the step `main`. A library's kernel names no step, and so no decision.
std::string StepOf(const Counters& counters) {
  const std::string name = counters.kernel.substr(counters.kernel.rfind(':') + 1);
  return std::string(absl::StripSuffix(name, "_kernel"));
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
    Wishes wishes;
    double useful = 0;  // Counters that were not read count as the worst.
    for (const Counters& kernel : result.counters) {
      const double share = ms > 0 ? kernel.ms / ms : 0;
      useful += share * std::min(profiler::Utilisation(kernel), 1.0);
      for (const auto& [cause, loss] : profiler::Losses(kernel)) {
        const auto at = [&](const Pass* pass) {
          return ToString(transforms::Move{pass, {StepOf(kernel)}, pass->defaults});
        };
        const Remedies remedies = RemediesOf(cause);
        for (const Pass* pass : remedies.more) wishes.more[at(pass)] += share * loss;
        for (const Pass* pass : remedies.less) wishes.less[at(pass)] += share * loss;
      }
    }
    feedback.hints = std::move(wishes);
    feedback.value *= 1 - kGreatestPenalty * (1 - useful);
  }
  if (scoring.kind == RewardKind::kMilestone) {
    feedback.value = Milestone(speedup, scoring.compiled_speedup);
  }
  return feedback;
}

}  // namespace lora::mcts
