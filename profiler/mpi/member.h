// The steps by which every rank, rank 0 too, comes to have a profiler of its own.

#ifndef PROFILER_MPI_MEMBER_H_
#define PROFILER_MPI_MEMBER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "profiler/mpi/messages.h"
#include "profiler/open.h"
#include "profiler/profiler.h"

namespace lora::profiler::ranks {

Introduction Introduce();

// These two take only the paths from `own`.
Gpus FindGpus(const Options& own);
absl::StatusOr<std::unique_ptr<Profiler>> OpenAssigned(const Options& own,
                                                       const Assignment& assignment);

}  // namespace lora::profiler::ranks

#endif  // PROFILER_MPI_MEMBER_H_
