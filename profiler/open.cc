#include "profiler/open.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "ir/status.h"
#include "profiler/estimating.h"
#include "profiler/measuring.h"
#include "profiler/work_folder.h"
#include "profiler/worker_client.h"

namespace lora::profiler {
namespace {

namespace fs = std::filesystem;

constexpr char kDefaultTarget[] = "sm_86";

// Compilers run in the background, so they may take every core. More than this would only queue up
// for the one GPU.
int DefaultJobs() {
  constexpr int kMaxJobs = 24;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 1;
  return std::clamp(CPU_COUNT(&cores), 1, kMaxJobs);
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
absl::StatusOr<std::unique_ptr<WorkerClient>> StartWorker(const Options& options,
                                                          const WorkFolder& folder) {
  if (std::error_code ignored; !fs::exists(options.worker, ignored)) {
    return Refusal("there is no GPU worker at `", options.worker.string(),
                   "` (building it needs PyTorch with CUDA)");
  }
  LORA_ASSIGN_OR_RETURN(const fs::path home, folder.Subfolder("worker"));
  LORA_ASSIGN_OR_RETURN(auto worker, WorkerClient::Start({{fs::absolute(options.worker)}, home}));
  const protocol::Hello& gpu = worker->hello();
  if (options.target && (options.target->arch > gpu.arch ||
                         (options.target->specific && options.target->arch != gpu.arch) ||
                         options.target->shared_bytes_per_block > gpu.shared_bytes_per_block)) {
    return Refusal("the ", gpu.gpu, " (", TargetOf(gpu).Name(), ") cannot run programs for ",
                   options.target->Name());
  }
  return worker;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Profiler>> Open(const ir::Problem& problem, const Options& options) {
  const int jobs = options.jobs > 0 ? options.jobs : DefaultJobs();
  LORA_ASSIGN_OR_RETURN(auto folder, WorkFolder::Create(options.work_dir));
  absl::StatusOr<std::unique_ptr<WorkerClient>> worker = StartWorker(options, *folder);
  if (!worker.ok()) {
    LORA_ASSIGN_OR_RETURN(const ir::Target fallback, ir::FindTarget(kDefaultTarget));
    return OpenEstimating(problem, options.target.value_or(fallback), jobs, options.seed,
                          std::move(folder), std::string(worker.status().message()));
  }
  const ir::Target gpu = TargetOf((*worker)->hello());
  ir::Target target = options.target.value_or(gpu);
  target.sms = gpu.sms;
  return OpenMeasuring(problem, target, jobs, options.seed, std::move(folder), *std::move(worker));
}

}  // namespace lora::profiler
