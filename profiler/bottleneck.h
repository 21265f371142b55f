// From a kernel's counters to the name of what limits it.

#ifndef PROFILER_BOTTLENECK_H_
#define PROFILER_BOTTLENECK_H_

#include <string>
#include <vector>

#include "profiler/result.h"

namespace lora::profiler {

enum class Bottleneck {
  // A unit that is nearly always busy.
  kTensorPipe,
  kFmaPipe,
  kIssue,
  kSharedMemory,
  kBankConflicts,
  kL2,
  kDram,
  // No unit is, because the warps wait.
  kGlobalLatency,
  kSharedLatency,
  kBarriers,
  kOccupancy,
};

Bottleneck Diagnose(const Counters& counters);

// The share of its peak that the busiest unit reaches, not counting what bank conflicts waste.
double Utilisation(const Counters& counters);

// The kernel that takes longest; null if there is none.
const Counters* Dominant(const std::vector<Counters>& kernels);

std::string ToString(Bottleneck bottleneck);  // "tensor pipe", "bank conflicts"...

}  // namespace lora::profiler

#endif  // PROFILER_BOTTLENECK_H_
