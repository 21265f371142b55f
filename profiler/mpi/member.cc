#include "profiler/mpi/member.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

namespace lora::profiler::ranks {

Introduction Introduce() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  const char* chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  return {host.data(), AllowedCores(), chosen == nullptr ? "all" : std::string("=") + chosen};
}

Gpus FindGpus(const Options& own) {
  const auto uuids = ListGpus({.work_dir = own.work_dir, .worker = own.worker});
  if (!uuids.ok()) return {.why_none = std::string(uuids.status().message())};
  return {.uuids = *uuids};
}

absl::StatusOr<std::unique_ptr<Profiler>> OpenAssigned(ir::Problem problem, const Options& own,
                                                       const Assignment& assignment) {
  if (assignment.layer.in_features > 0) problem = ir::LayerProblem(assignment.layer);
  problem.rtol = assignment.rtol;
  problem.atol = assignment.atol;
  Options options{.work_dir = own.work_dir,
                  .worker = own.worker,
                  .jobs = assignment.jobs,
                  .seed = assignment.seed,
                  .gpus = assignment.gpus,
                  .cores = assignment.cores};
  if (assignment.target.arch != 0) options.target = assignment.target;
  if (assignment.gpus.empty()) return OpenWithoutGpu(problem, options, assignment.why_no_gpu);
  return Open(problem, options);
}

}  // namespace lora::profiler::ranks
