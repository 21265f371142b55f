// What rank 0 and the other ranks say to each other.
//
//   rank 0                    another rank
//                         <-  Introduction
//   Scout                 ->  Gpus             to one of the ranks that see the same GPUs
//   Assignment            ->  Opened
//   Trial                 ->  Finished         many in flight
//   Abandonment           ->
//                         <-  Failure          at any time, and in place of any answer
//   Goodbye               ->  Goodbye          at any time
//   Goodbye               ->                   again, once all have answered: they may leave

#ifndef PROFILER_MPI_MESSAGES_H_
#define PROFILER_MPI_MESSAGES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "ir/target.h"
#include "profiler/profiler.h"

namespace lora::profiler::ranks {

// How long a rank sleeps between two looks at its link.
inline constexpr absl::Duration kPollInterval = absl::Milliseconds(5);

struct Introduction {
  std::string host;
  std::vector<int> cores;
  std::string visible_devices;  // The same for ranks of one host that see the same GPUs.
};

struct Scout {};

struct Gpus {
  std::vector<std::string> uuids;
  std::string why_none;
};

// A rank's part of its machine, and rank 0's flags.
struct Assignment {
  std::vector<int> gpus;  // Places in the list of visible GPUs.
  std::string why_no_gpu;
  int cores = 0;
  int jobs = 0;
  uint64_t seed = 0;
  ir::Target target;    // Its architecture is 0 if none was asked for.
  std::string problem;  // As a file has it.
};

struct Opened {
  Platform platform;
  int capacity = 0;
};

struct Trial {
  int64_t ticket = 0;
  std::string program;
  uint64_t fingerprint = 0;
  Workload workload;
};

struct Abandonment {};

struct Failure {
  std::string cause;
};

struct Goodbye {};

// The first two keep their places, so that builds which differ can still say so, and part.
using Message = std::variant<Failure, Goodbye, Introduction, Scout, Gpus, Assignment, Opened, Trial,
                             Finished, Abandonment>;

std::string Encode(const Message& message);
absl::StatusOr<Message> Decode(const std::string& bytes);

// Of the CUDA text that this build emits. What another rank measures must be what rank 0 ships. It
// is taken of the program as it travels, since printing may give a formula's parts other names.
uint64_t Fingerprint(const std::string& lowered);

inline constexpr char kSameBuildCure[] = "build the same version on every machine";

}  // namespace lora::profiler::ranks

#endif  // PROFILER_MPI_MESSAGES_H_
