#include "mcts/reward.h"

#include <cmath>

namespace lora::mcts {
namespace {

std::optional<double> Speedup(const profiler::Result& result, std::optional<int64_t> d) {
  if (result.verdict != profiler::Verdict::kPassed) return std::nullopt;
  double logarithms = 0;
  int count = 0;
  for (const profiler::Timing& timing : result.timings) {
    if (d && timing.d != *d) continue;
    logarithms += std::log(timing.reference_ms / timing.ms);
    ++count;
  }
  // A time of zero is a broken measurement, not a fast program.
  if (count == 0 || !std::isfinite(logarithms)) return std::nullopt;
  return std::exp(logarithms / count);
}

}  // namespace

double Reward(const profiler::Result& result) { return Speedup(result, std::nullopt).value_or(0); }

std::optional<double> SpeedupAt(const profiler::Result& result, int64_t d) {
  return Speedup(result, d);
}

}  // namespace lora::mcts
