// Chooses the profiler that this machine allows.

#ifndef PROFILER_OPEN_H_
#define PROFILER_OPEN_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "ir/problem.h"
#include "ir/target.h"
#include "profiler/profiler.h"

namespace lora::profiler {

struct Options {
  std::filesystem::path work_dir;    // Compiled candidates go in a private folder below it.
  std::filesystem::path worker;      // The GPU worker's executable; it need not exist.
  std::optional<ir::Target> target;  // The limits to keep to. Default: the GPU's, or else sm_86.
  int jobs = 0;                      // Compilers at once; 0 takes it from the cores.
  uint64_t seed = 0;
};

// Measures on the GPU if there is one that can run `options.target`, and a worker for it. Otherwise
// estimates, and says why in the platform's notice.
absl::StatusOr<std::unique_ptr<Profiler>> Open(const ir::Problem& problem, const Options& options);

}  // namespace lora::profiler

#endif  // PROFILER_OPEN_H_
