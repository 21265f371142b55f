#include "mcts/feedback.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "mcts/reward.h"
#include "profiler/bottleneck.h"

namespace lora::mcts {
namespace {

using profiler::Bottleneck;
using profiler::Counters;

constexpr double kGreatestPenalty = 0.005;  // The noise of a timing.
constexpr double kFullLoss = 0.2;  // Of the call's time. It gives a hint its full strength.
constexpr double kMilestoneMargin = 1.05;

// The passes whose decisions bear on a bottleneck.
std::vector<const char*> Remedies(Bottleneck bottleneck) {
  switch (bottleneck) {
    case Bottleneck::kTensorPipe:
    case Bottleneck::kFmaPipe:
      return {};
    case Bottleneck::kIssue:
      return {"tile_threads",  "tile_reduction", "vectorize",
              "load_matrices", "peel_edges",     "unroll"};
    case Bottleneck::kSharedMemory:
      return {"tile_warps", "tile_threads", "stage_shared", "vectorize", "load_matrices"};
    case Bottleneck::kBankConflicts:
      return {"stage_shared", "swizzle", "pad", "stagger"};
    case Bottleneck::kL2:
    case Bottleneck::kDram:
      return {"tile_blocks", "walk_blocks", "vectorize", "stage_result"};
    case Bottleneck::kGlobalLatency:
      return {"pipeline", "specialise", "tile_reduction", "stage_shared", "pack_operands"};
    case Bottleneck::kSharedLatency:
      return {"prefetch", "stage_shared", "stage_registers",
              "unroll",   "vectorize",    "load_matrices"};
    case Bottleneck::kBarriers:
      return {"tile_reduction", "pipeline", "specialise", "prefetch"};
    case Bottleneck::kOccupancy:
      return {"occupy", "tile_blocks", "tile_warps", "slice_epilogue"};
  }
  return {};
}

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
    double useful = 0;  // Counters that were not read count as the worst.
    for (const Counters& kernel : result.counters) {
      const double share = ms > 0 ? kernel.ms / ms : 0;
      useful += share * std::min(profiler::Utilisation(kernel), 1.0);
      for (const auto& [cause, loss] : profiler::Losses(kernel)) {
        for (const char* pass : Remedies(cause)) {
          double& hint = feedback.hints[absl::StrCat(pass, "(", StepOf(kernel), ")")];
          hint = std::min(hint + share * loss / kFullLoss, 1.0);
        }
      }
    }
    feedback.value *= 1 - kGreatestPenalty * (1 - useful);
  }
  if (scoring.kind == RewardKind::kMilestone) {
    feedback.value = Milestone(speedup, scoring.compiled_speedup);
  }
  return feedback;
}

}  // namespace lora::mcts
