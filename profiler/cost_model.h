// Estimates times without a GPU. It is meant to rank schedules; its milliseconds are rough.

#ifndef PROFILER_COST_MODEL_H_
#define PROFILER_COST_MODEL_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/case.h"
#include "ir/program.h"
#include "ir/target.h"
#include "profiler/profiler.h"

namespace lora::profiler {

// One record for each step of `lowered`. `compiled` is ptxas's account of its kernels.
absl::StatusOr<std::vector<KernelRecord>> Estimate(const ir::Program& lowered,
                                                   std::span<const KernelRecord> compiled,
                                                   const ir::Case& values, MathMode mode,
                                                   const ir::Target& target);

}  // namespace lora::profiler

#endif  // PROFILER_COST_MODEL_H_
