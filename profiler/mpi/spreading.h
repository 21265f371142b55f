// The profiler of rank 0, which spreads candidates over every rank's own.

#ifndef PROFILER_MPI_SPREADING_H_
#define PROFILER_MPI_SPREADING_H_

#include <memory>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "profiler/mpi/team.h"
#include "profiler/open.h"
#include "profiler/profiler.h"

namespace lora::profiler {

// Surveys and re-measurements stay on rank 0. At its end it logs how many trials each rank
// finished.
absl::StatusOr<std::unique_ptr<Profiler>> OpenSpreading(Team& team, const ir::Problem& problem,
                                                        const Options& options);

}  // namespace lora::profiler

#endif  // PROFILER_MPI_SPREADING_H_
