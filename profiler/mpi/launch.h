// Whether mpirun started this process beside others, and the link to them if so.

#ifndef PROFILER_MPI_LAUNCH_H_
#define PROFILER_MPI_LAUNCH_H_

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "profiler/mpi/link.h"

namespace lora::profiler {

// Null for a process that is alone, which never loads `module` or MPI. Call it before any thread
// starts.
absl::StatusOr<std::unique_ptr<Link>> JoinRanks(const std::filesystem::path& module);

}  // namespace lora::profiler

#endif  // PROFILER_MPI_LAUNCH_H_
