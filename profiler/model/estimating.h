// The profiler for a machine with no GPU: the interpreter gives the verdict, ptxas the registers,
// and the cost model the time.

#ifndef PROFILER_MODEL_ESTIMATING_H_
#define PROFILER_MODEL_ESTIMATING_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "ir/target.h"
#include "profiler/compile/work_folder.h"
#include "profiler/profiler.h"

namespace lora::profiler {

// `reason` says why nothing is measured.
absl::StatusOr<std::unique_ptr<Profiler>> OpenEstimating(const ir::Problem& problem,
                                                         const ir::Target& target, int jobs,
                                                         uint64_t seed,
                                                         std::unique_ptr<WorkFolder> folder,
                                                         const std::string& reason);

}  // namespace lora::profiler

#endif  // PROFILER_MODEL_ESTIMATING_H_
