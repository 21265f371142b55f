#include "profiler/bottleneck.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

namespace lora::profiler {
namespace {

constexpr double kSaturated = 0.7;
constexpr double kManyConflicts = 0.25;
constexpr double kLongStall = 0.2;
// Of the instructions issued: with fewer FMAs, it is the others that are worth removing.
constexpr double kMostlyFmas = 0.85;

using Suspect = std::pair<double, Bottleneck>;

double Stalled(const Counters& counters, std::initializer_list<const char*> reasons) {
  double share = 0;
  for (const char* reason : reasons) {
    if (const auto stall = counters.stalls.find(reason); stall != counters.stalls.end()) {
      share += stall->second;
    }
  }
  return share;
}

Suspect BusiestUnit(const Counters& counters) {
  const bool conflicted = counters.bank_conflicts >= kManyConflicts;
  // Every FMA takes an issue slot, so their pipe is never the busier of the two.
  const bool fmas = counters.fma >= kMostlyFmas * counters.issue;
  return std::max<Suspect>(
      {{counters.tensor, Bottleneck::kTensorPipe},
       {counters.issue, fmas ? Bottleneck::kFmaPipe : Bottleneck::kIssue},
       {counters.shared, conflicted ? Bottleneck::kBankConflicts : Bottleneck::kSharedMemory},
       {counters.l2, Bottleneck::kL2},
       {counters.dram, Bottleneck::kDram}});
}

Suspect LongestWait(const Counters& counters) {
  const bool conflicted = counters.bank_conflicts >= kManyConflicts;
  return std::max<Suspect>(
      {{Stalled(counters, {"long_scoreboard", "lg_throttle"}), Bottleneck::kGlobalLatency},
       {Stalled(counters, {"short_scoreboard", "mio_throttle"}),
        conflicted ? Bottleneck::kBankConflicts : Bottleneck::kSharedLatency},
       {Stalled(counters, {"barrier"}), Bottleneck::kBarriers}});
}

}  // namespace

Bottleneck Diagnose(const Counters& counters) {
  if (const auto [use, unit] = BusiestUnit(counters); use >= kSaturated) return unit;
  if (const auto [share, wait] = LongestWait(counters); share >= kLongStall) return wait;
  // What is left are the fixed latencies of arithmetic, which only more warps can hide.
  return Bottleneck::kOccupancy;
}

double Utilisation(const Counters& counters) {
  return std::max({counters.tensor, counters.fma, counters.shared * (1 - counters.bank_conflicts),
                   counters.l2, counters.dram});
}

const Counters* Dominant(const std::vector<Counters>& kernels) {
  const auto longest = std::ranges::max_element(kernels, {}, &Counters::ms);
  return longest == kernels.end() ? nullptr : &*longest;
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
