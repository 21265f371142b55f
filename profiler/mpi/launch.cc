#include "profiler/mpi/launch.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>

#include "ir/status.h"

namespace lora::profiler {
namespace {

int NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::atoi(text);
}

// Unasked, mpirun binds a rank to one core or socket, and all of its compilers with it.
void UndoDefaultBinding() {
  if (std::getenv("OMPI_MCA_hwloc_base_binding_policy") != nullptr) return;
  cpu_set_t launchers;
  if (sched_getaffinity(getppid(), sizeof launchers, &launchers) != 0) return;
  sched_setaffinity(0, sizeof launchers, &launchers);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> JoinRanks(const std::filesystem::path& module) {
  const int ranks = NumberIn("OMPI_COMM_WORLD_SIZE");
  if (ranks == 0 && NumberIn("PMI_SIZE") > 1) {
    return Refusal("another MPI's launcher started ", NumberIn("PMI_SIZE"),
                   " copies, each of which would search by itself; use Open MPI's mpirun");
  }
  if (ranks > 0) UndoDefaultBinding();
  if (ranks <= 1) return nullptr;

  // Open MPI's plug-ins look for its symbols among the global ones.
  void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* connect = library == nullptr ? nullptr : dlsym(library, "LoraConnectRanks");
  if (connect == nullptr) {
    return Refusal("mpirun started ", ranks, " ranks, but the build of rank ",
                   NumberIn("OMPI_COMM_WORLD_RANK"), " has no MPI (", dlerror(),
                   "); install Open MPI with its headers and build again, or do without mpirun");
  }
  return std::unique_ptr<Link>(reinterpret_cast<decltype(&LoraConnectRanks)>(connect)());
}

}  // namespace lora::profiler
