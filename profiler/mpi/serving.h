// The whole life of a rank other than 0: it tries the candidates that rank 0 sends.

#ifndef PROFILER_MPI_SERVING_H_
#define PROFILER_MPI_SERVING_H_

#include <atomic>
#include <filesystem>

#include "profiler/mpi/link.h"

namespace lora::profiler {

// Returns when rank 0 lets it leave. It prints nothing: an error, or being `interrupted`, is
// reported to rank 0. It works in the temporary folder, since rank 0's paths may not exist here.
void ServeRankZero(Link& link, const std::filesystem::path& worker,
                   const std::atomic<bool>& interrupted);

}  // namespace lora::profiler

#endif  // PROFILER_MPI_SERVING_H_
