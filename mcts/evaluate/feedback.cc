#include "mcts/evaluate/feedback.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "mcts/evaluate/reward.h"
#include "profiler/bottleneck.h"

namespace lora::mcts {
namespace {

using profiler::Bottleneck;
using profiler::Counters;

constexpr double kGreatestPenalty = 0.005;  // The noise of a timing.
constexpr double kFullLoss = 0.2;  // Of the call's time. It gives a hint its full strength.
constexpr double kMilestoneMargin = 1.05;

// The passes of which a bottleneck wants more, and those of which it wants less: see Amount.
struct Remedies {
  std::vector<const char*> more;
  std::vector<const char*> less;
};

Remedies RemediesOf(Bottleneck bottleneck) {
  switch (bottleneck) {
    case Bottleneck::kTensorPipe:
    case Bottleneck::kFmaPipe:
      return {};
    case Bottleneck::kIssue:
      return {{"tile_blocks", "tile_warps", "tile_threads", "tile_reduction", "vectorize",
               "load_matrices", "peel_edges", "unroll", "pack_operands"}};
    case Bottleneck::kSharedMemory:
      return {{"tile_warps", "tile_threads", "vectorize", "load_matrices"}};
    case Bottleneck::kBankConflicts:
      return {{"swizzle", "pad", "stagger"}};
    case Bottleneck::kL2:
    case Bottleneck::kDram:
      return {{"tile_blocks", "walk_blocks", "vectorize", "stage_result"}};
    case Bottleneck::kGlobalLatency:
      return {{"pipeline", "specialise", "tile_blocks", "tile_reduction", "stage_shared",
               "pack_operands"}};
    case Bottleneck::kSharedLatency:
      return {
          {"prefetch", "tile_warps", "stage_registers", "unroll", "vectorize", "load_matrices"}};
    case Bottleneck::kBarriers:
      return {{"tile_reduction", "pipeline", "specialise", "prefetch"}};
    case Bottleneck::kOccupancy:
      return {{"occupy", "slice_epilogue"}, {"tile_blocks", "tile_warps"}};
  }
  return {};
}

// How much of its pass a choice applies: none if it declines, or else the product of its numbers.
double Amount(absl::string_view label) {
  if (absl::StartsWith(label, "no ")) return 0;
  double amount = 1;
  for (const absl::string_view word : absl::StrSplit(label, absl::ByAnyChar("=,)"))) {
    if (int number = 0; absl::SimpleAtoi(word, &number)) amount *= std::max(number, 1);
  }
  return amount;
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
        const auto at = [&](const char* pass) {
          return absl::StrCat(pass, "(", StepOf(kernel), ")");
        };
        const Remedies remedies = RemediesOf(cause);
        for (const char* pass : remedies.more) wishes.more[at(pass)] += share * loss;
        for (const char* pass : remedies.less) wishes.less[at(pass)] += share * loss;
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
