#include "profiler/bottleneck.h"

#include <algorithm>
#include <utility>

namespace lora::profiler {
namespace {

constexpr double kSaturated = 0.75;
constexpr double kFewWarps = 0.15;  // An occupancy of two or so for each scheduler.

double Stalled(const Counters& counters, const char* reason) {
  const auto stall = counters.stalls.find(reason);
  return stall == counters.stalls.end() ? 0 : stall->second;
}

// The shares of the causes for which warps wait. They sum to 1.
std::map<Bottleneck, double> Waits(const Counters& counters) {
  const double shared = Stalled(counters, "short_scoreboard") + Stalled(counters, "mio_throttle");
  // A conflict delays the accesses behind it too.
  const double conflicts = std::min(2 * counters.bank_conflicts, 1.0);
  // Only more warps hide fixed latencies. But those of an MMA are the tensor pipe at work, and two
  // warps for each scheduler can keep it full.
  const bool wants_warps = counters.tensor <= counters.fma;
  std::map<Bottleneck, double> waits = {
      {Bottleneck::kGlobalLatency, Stalled(counters, "long_scoreboard")},
      {Bottleneck::kBankConflicts, shared * conflicts},
      {Bottleneck::kSharedLatency, shared * (1 - conflicts)},
      {Bottleneck::kBarriers, Stalled(counters, "barrier")},
      {Bottleneck::kOccupancy, wants_warps ? Stalled(counters, "wait") : 0}};
  double total = 0;
  for (const auto& [cause, share] : waits) total += share;
  if (total == 0) return {{Bottleneck::kOccupancy, 1}};
  // With few warps, any wait shows, and they take a third of the blame.
  const double for_few_warps = wants_warps && counters.occupancy < kFewWarps ? 1.0 / 3 : 0;
  for (auto& [cause, share] : waits) share *= (1 - for_few_warps) / total;
  waits[Bottleneck::kOccupancy] += for_few_warps;
  return waits;
}

}  // namespace

std::map<Bottleneck, double> Losses(const Counters& counters) {
  const double arithmetic = std::max(counters.tensor, counters.fma);
  const auto [use, unit] =
      std::max<std::pair<double, Bottleneck>>({{counters.issue, Bottleneck::kIssue},
                                               {counters.shared, Bottleneck::kSharedMemory},
                                               {counters.l2, Bottleneck::kL2},
                                               {counters.dram, Bottleneck::kDram}});
  const double busy = std::min(std::max(use, arithmetic), 1.0);
  std::map<Bottleneck, double> losses = Waits(counters);
  for (auto& [cause, share] : losses) share *= 1 - busy;

  double excess = std::max(busy - arithmetic, 0.0);
  if (unit == Bottleneck::kSharedMemory) {
    const double wasted = std::min(excess, counters.shared * counters.bank_conflicts);
    losses[Bottleneck::kBankConflicts] += wasted;
    excess -= wasted;
  }
  losses[unit] = excess;
  return losses;
}

Bottleneck Diagnose(const Counters& counters) {
  if (counters.tensor >= kSaturated) return Bottleneck::kTensorPipe;
  if (counters.fma >= kSaturated) return Bottleneck::kFmaPipe;
  const std::map<Bottleneck, double> losses = Losses(counters);
  return std::ranges::max_element(losses, {}, [](const auto& loss) { return loss.second; })->first;
}

double Utilisation(const Counters& counters) {
  return std::max({counters.tensor, counters.fma, counters.shared * (1 - counters.bank_conflicts),
                   counters.l2, counters.dram});
}

std::optional<double> Utilisation(const std::vector<Counters>& kernels) {
  double ms = 0;
  double busy_ms = 0;
  for (const Counters& kernel : kernels) {
    ms += kernel.ms;
    busy_ms += kernel.ms * std::min(Utilisation(kernel), 1.0);
  }
  return ms > 0 ? std::optional(busy_ms / ms) : std::nullopt;
}

std::string ToString(Bottleneck bottleneck) {
  switch (bottleneck) {
    case Bottleneck::kTensorPipe:
      return "tensor pipe";
    case Bottleneck::kFmaPipe:
      return "FMA pipe";
    case Bottleneck::kIssue:
      return "instruction issue";
    case Bottleneck::kSharedMemory:
      return "shared memory";
    case Bottleneck::kBankConflicts:
      return "bank conflicts";
    case Bottleneck::kL2:
      return "L2";
    case Bottleneck::kDram:
      return "DRAM";
    case Bottleneck::kGlobalLatency:
      return "global latency";
    case Bottleneck::kSharedLatency:
      return "shared latency";
    case Bottleneck::kBarriers:
      return "barriers";
    case Bottleneck::kOccupancy:
      return "occupancy";
  }
  return "";
}

}  // namespace lora::profiler
