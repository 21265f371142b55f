#include "profiler/mpi/member.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "ir/problem/file.h"
#include "ir/status.h"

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

absl::StatusOr<std::unique_ptr<Profiler>> OpenAssigned(const Options& own,
                                                       const Assignment& assignment) {
  LORA_ASSIGN_OR_RETURN(const ir::Problem problem,
                        ir::ParseProblem(assignment.problem, "rank 0's problem"));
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
