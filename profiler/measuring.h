// The profiler that runs candidates on GPUs: one pool of compilers feeds a worker on each.

#ifndef PROFILER_MEASURING_H_
#define PROFILER_MEASURING_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "ir/problem.h"
#include "ir/target.h"
#include "profiler/profiler.h"
#include "profiler/work_folder.h"
#include "profiler/worker_pool.h"

namespace lora::profiler {

// Compiles for the workers' GPU, whatever limits `target` holds the search to.
absl::StatusOr<std::unique_ptr<Profiler>> OpenMeasuring(const ir::Problem& problem,
                                                        const ir::Target& target, int jobs,
                                                        uint64_t seed,
                                                        std::unique_ptr<WorkFolder> folder,
                                                        std::unique_ptr<WorkerPool> workers);

}  // namespace lora::profiler

#endif  // PROFILER_MEASURING_H_
