// Gets every rank to open a profiler on its share of its machine.

#ifndef PROFILER_MPI_HANDSHAKE_H_
#define PROFILER_MPI_HANDSHAKE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "profiler/mpi/team.h"
#include "profiler/open.h"
#include "profiler/profiler.h"

namespace lora::profiler::ranks {

struct Roster {
  std::unique_ptr<Profiler> own;
  std::vector<int> capacities;  // By rank; 0 for one that stays idle.
  Platform platform;            // Its notice speaks for all ranks.
};

// Refuses ranks whose times could not be compared.
absl::StatusOr<Roster> Handshake(Team& team, const ir::Problem& problem, const Options& options);

}  // namespace lora::profiler::ranks

#endif  // PROFILER_MPI_HANDSHAKE_H_
