// Deals the GPUs and cores of each machine out to the ranks on it.

#ifndef PROFILER_MPI_SHARES_H_
#define PROFILER_MPI_SHARES_H_

#include <vector>

#include "profiler/mpi/messages.h"

namespace lora::profiler::ranks {

struct Share {
  std::vector<int> gpus;  // Places in the rank's list of visible GPUs.
  int cores = 0;          // None for a rank that is to stay idle.
};

// Both lists and the result are by rank. Each GPU goes to one of the ranks that see it, and rank 0
// gets one if it sees any. A rank whose GPUs all went to others stays idle. The rest share the
// cores that they may run on, and have at least one each.
std::vector<Share> DealShares(const std::vector<Introduction>& ranks,
                              const std::vector<Gpus>& visible);

}  // namespace lora::profiler::ranks

#endif  // PROFILER_MPI_SHARES_H_
