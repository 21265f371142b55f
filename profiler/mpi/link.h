// Bytes between the ranks that mpirun started. The MPI module shares this header, so it needs only
// the standard library.

#ifndef PROFILER_MPI_LINK_H_
#define PROFILER_MPI_LINK_H_

#include <optional>
#include <string>

namespace lora::profiler {

struct Parcel {
  int from = 0;
  std::string bytes;
};

// For the main thread. Neither sending nor polling waits, since MPI waits by spinning. Parcels
// travel while both ends poll, and those from one rank keep their order.
class Link {
 public:
  // Waits for the other ranks to do the same. Each must have polled all that it was sent.
  virtual ~Link() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual void Send(int to, std::string bytes) = 0;
  virtual std::optional<Parcel> Poll() = 0;

  // Ends every rank at once, with a failure. None may be closing its link: Open MPI 4.1's mpirun
  // can hang or crash if it kills a rank that waits in MPI_Finalize.
  virtual void Abort() = 0;
};

// The module's one function, which initialises MPI. The caller owns the result.
extern "C" Link* LoraConnectRanks();

}  // namespace lora::profiler

#endif  // PROFILER_MPI_LINK_H_
