#include "profiler/open.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "ir/status.h"
#include "profiler/compile/work_folder.h"
#include "profiler/gpu/measuring.h"
#include "profiler/gpu/worker_pool.h"
#include "profiler/model/estimating.h"

namespace lora::profiler {
namespace {

namespace fs = std::filesystem;

constexpr char kDefaultTarget[] = "sm_86";

// Compilers run in the background, so they may take every core. More than this would only queue up
// for the GPUs.
int JobsFor(const Options& options, int gpus) {
  constexpr int kMaxJobsPerGpu = 24;
  if (options.jobs > 0) return options.jobs;
  const int cores = options.cores > 0 ? options.cores : static_cast<int>(AllowedCores().size());
  return std::clamp(cores, 1, kMaxJobsPerGpu * gpus);
}

ir::Target TargetOf(const protocol::Hello& gpu) {
  return {gpu.arch,
          gpu.sms,
          gpu.max_threads_per_sm,
          gpu.shared_bytes_per_block,
          gpu.shared_bytes_per_sm,
          /*specific=*/gpu.arch == ir::kHopper};
}

// The error says why nothing can be measured.
absl::StatusOr<std::unique_ptr<WorkerPool>> StartWorkers(const Options& options,
                                                         const std::vector<int>& gpus,
                                                         const WorkFolder& folder) {
  if (std::error_code ignored; !fs::exists(options.worker, ignored)) {
    return Refusal("there is no GPU worker at `", options.worker.string(),
                   "` (building it needs PyTorch with CUDA)");
  }
  LORA_ASSIGN_OR_RETURN(auto workers,
                        WorkerPool::Start(fs::absolute(options.worker), gpus, folder));
  const protocol::Hello& gpu = workers->hello();
  if (options.target && (options.target->arch > gpu.arch ||
                         (options.target->specific && options.target->arch != gpu.arch) ||
                         options.target->shared_bytes_per_block > gpu.shared_bytes_per_block)) {
    return Refusal("the ", gpu.gpu, " (", TargetOf(gpu).Name(), ") cannot run programs for ",
                   options.target->Name());
  }
  return workers;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Profiler>> Open(const ir::Problem& problem, const Options& options) {
  LORA_ASSIGN_OR_RETURN(auto folder, WorkFolder::Create(options.work_dir));
  auto workers = StartWorkers(options, options.gpus, *folder);
  if (!workers.ok())
    return OpenWithoutGpu(problem, options, std::string(workers.status().message()));
  const ir::Target gpu = TargetOf((*workers)->hello());
  ir::Target target = options.target.value_or(gpu);
  target.sms = gpu.sms;
  const int jobs = JobsFor(options, (*workers)->size());
  return OpenMeasuring(problem, target, jobs, options.seed, std::move(folder), *std::move(workers));
}

absl::StatusOr<std::unique_ptr<Profiler>> OpenWithoutGpu(const ir::Problem& problem,
                                                         const Options& options,
                                                         const std::string& reason) {
  LORA_ASSIGN_OR_RETURN(auto folder, WorkFolder::Create(options.work_dir));
  LORA_ASSIGN_OR_RETURN(const ir::Target fallback, ir::FindTarget(kDefaultTarget));
  return OpenEstimating(problem, options.target.value_or(fallback), JobsFor(options, /*gpus=*/1),
                        options.seed, std::move(folder), reason);
}

absl::StatusOr<std::vector<std::string>> ListGpus(const Options& options) {
  LORA_ASSIGN_OR_RETURN(const auto folder, WorkFolder::Create(options.work_dir));
  LORA_ASSIGN_OR_RETURN(const auto workers, StartWorkers(options, {0}, *folder));
  return workers->hello().visible;
}

std::vector<int> AllowedCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {0};
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

}  // namespace lora::profiler
