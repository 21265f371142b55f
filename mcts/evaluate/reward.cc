#include "mcts/evaluate/reward.h"

#include <cmath>

namespace lora::mcts {
namespace {

template <typename Predicate>
std::optional<double> Speedup(const profiler::Result& result, const Predicate& counts) {
  if (result.verdict != profiler::Verdict::kPassed) return std::nullopt;
  double logarithms = 0;
  int count = 0;
  for (const profiler::Timing& timing : result.timings) {
    if (!counts(timing)) continue;
    logarithms += std::log(timing.reference_ms / timing.ms);
    ++count;
  }
  // A time of zero is a broken measurement, not a fast program.
  if (count == 0 || !std::isfinite(logarithms)) return std::nullopt;
  return std::exp(logarithms / count);
}

}  // namespace

double Reward(const profiler::Result& result) {
  return Speedup(result, [](const profiler::Timing&) { return true; }).value_or(0);
}

std::optional<double> SpeedupAt(const profiler::Result& result, int64_t d) {
  return Speedup(result, [&](const profiler::Timing& timing) { return timing.d == d; });
}

std::optional<double> SpeedupOn(const profiler::Result& result, const std::string& family) {
  return Speedup(result, [&](const profiler::Timing& timing) { return timing.family == family; });
}

}  // namespace lora::mcts
