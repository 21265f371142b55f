// The profiler that runs candidates on GPUs: one pool of compilers feeds a worker on each.

#ifndef PROFILER_GPU_MEASURING_H_
#define PROFILER_GPU_MEASURING_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "ir/target.h"
#include "profiler/compile/work_folder.h"
#include "profiler/gpu/worker_pool.h"
#include "profiler/profiler.h"

namespace lora::profiler {

// Compiles for the workers' GPU, whatever limits `target` holds the search to.
absl::StatusOr<std::unique_ptr<Profiler>> OpenMeasuring(const ir::Problem& problem,
                                                        const ir::Target& target, int jobs,
                                                        uint64_t seed,
                                                        std::unique_ptr<WorkFolder> folder,
                                                        std::unique_ptr<WorkerPool> workers);

}  // namespace lora::profiler

#endif  // PROFILER_GPU_MEASURING_H_
