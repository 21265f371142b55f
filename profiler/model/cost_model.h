// Estimates times without a GPU. It is meant to rank schedules; its milliseconds are rough.

#ifndef PROFILER_MODEL_COST_MODEL_H_
#define PROFILER_MODEL_COST_MODEL_H_

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/case.h"
#include "ir/program.h"
#include "ir/target.h"
#include "profiler/profiler.h"

namespace lora::profiler {

// The global buffers whose elements `step` branches on.
std::set<std::string> MasksOf(const ir::Program& lowered, const ir::Step& step);

// The share of each mask's elements that are set. One that is not listed is set everywhere.
using MaskShares = std::map<std::string, double>;

// One record for each step of `lowered`. `compiled` is ptxas's account of its kernels.
absl::StatusOr<std::vector<KernelRecord>> Estimate(const ir::Program& lowered,
                                                   std::span<const KernelRecord> compiled,
                                                   const ir::Case& values, MathMode mode,
                                                   const ir::Target& target,
                                                   const MaskShares& masks = {});

}  // namespace lora::profiler

#endif  // PROFILER_MODEL_COST_MODEL_H_
