// From a kernel's counters to the name of what limits it.

#ifndef PROFILER_BOTTLENECK_H_
#define PROFILER_BOTTLENECK_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "profiler/result.h"

namespace lora::profiler {

enum class Bottleneck {
  // The arithmetic itself.
  kTensorPipe,
  kFmaPipe,
  // Another unit, which is busier than that.
  kIssue,
  kSharedMemory,
  kBankConflicts,
  kL2,
  kDram,
  // What the warps wait for.
  kGlobalLatency,
  kSharedLatency,
  kBarriers,
  kOccupancy,
};

// The time in which the arithmetic idles, by cause, as shares of the kernel's.
std::map<Bottleneck, double> Losses(const Counters& counters);

// The arithmetic if that is busy three quarters of the time, and else the greatest loss.
Bottleneck Diagnose(const Counters& counters);

// The share of its peak that the busiest unit reaches, not counting what bank conflicts waste.
double Utilisation(const Counters& counters);
// The mean of those, weighed by the kernels' times. Nothing if they took none.
std::optional<double> Utilisation(const std::vector<Counters>& kernels);

std::string ToString(Bottleneck bottleneck);  // "tensor pipe", "bank conflicts"...

}  // namespace lora::profiler

#endif  // PROFILER_BOTTLENECK_H_
