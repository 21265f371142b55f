// Chooses the profiler that this machine allows.

#ifndef PROFILER_OPEN_H_
#define PROFILER_OPEN_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "ir/target.h"
#include "profiler/profiler.h"

namespace lora::profiler {

struct Options {
  std::filesystem::path work_dir;    // Compiled candidates go in a private folder below it.
  std::filesystem::path worker;      // The GPU worker's executable; it need not exist.
  std::optional<ir::Target> target;  // The limits to keep to. Default: the GPU's, or else sm_86.
  int jobs = 0;                      // Compilers at once; 0 takes it from the cores.
  uint64_t seed = 0;
  std::vector<int> gpus;  // Places in the list of visible GPUs. Default: all of them.
  int cores = 0;          // How many are ours. Default: all that we may run on.
};

// Measures on the GPUs if the first can run `options.target`, and there is a worker for it.
// Otherwise estimates, and says why in the platform's notice.
absl::StatusOr<std::unique_ptr<Profiler>> Open(const ir::Problem& problem, const Options& options);

// Estimates, and gives `reason` in the notice.
absl::StatusOr<std::unique_ptr<Profiler>> OpenWithoutGpu(const ir::Problem& problem,
                                                         const Options& options,
                                                         const std::string& reason);

// The UUIDs of the visible GPUs, for which it starts a worker. The error says why there are none.
absl::StatusOr<std::vector<std::string>> ListGpus(const Options& options);

// The numbers of the cores that this thread may run on.
std::vector<int> AllowedCores();

}  // namespace lora::profiler

#endif  // PROFILER_OPEN_H_
