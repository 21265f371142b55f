// Lowered program in, verdict and measurements out.

#ifndef PROFILER_PROFILER_H_
#define PROFILER_PROFILER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "ir/case.h"
#include "ir/program.h"
#include "ir/target.h"

namespace lora::profiler {

enum class MathMode { kFp32, kTf32 };

// What a measurement is valid for.
struct Platform {
  std::string gpu;        // Empty where times are a model's estimates.
  std::string toolchain;  // nvcc's version, and PyTorch's where it is used.
  std::string timer;      // "cupti", "events" or "model".
  std::string notice;     // Something the user should be told once, such as why CUPTI is missing.
  ir::Target target;
};

enum class Verdict { kPassed, kCompileError, kRefused, kWrong, kOutOfBounds, kFault, kTimeout };

struct KernelRecord {
  std::string name;
  double ms = 0;
  int64_t blocks = 0;
  int threads = 0;
  int registers = 0;
  int64_t shared_bytes = 0;
  int64_t local_bytes = 0;  // For each thread: spills.
};

// One call at one size on one family, from its first kernel's start to its last one's end.
struct Timing {
  int64_t d = 0;
  std::string family;
  double ms = 0;
  double reference_ms = 0;
  std::vector<KernelRecord> kernels;
};

struct Result {
  Verdict verdict = Verdict::kPassed;
  std::string detail;          // The cause of a failure, in one line.
  bool bit_identical = false;  // To the reference, in every check.
  std::vector<Timing> timings;
};

struct Workload {
  MathMode mode = MathMode::kFp32;
  std::vector<int64_t> d;
};

struct Finished {
  int64_t ticket = 0;
  Result result;
};

// Used from one thread. Destroying it abandons what is in flight, and leaves no process behind.
class Profiler {
 public:
  virtual ~Profiler() = default;

  virtual const Platform& platform() const = 0;
  // How many candidates in flight keep it busy.
  virtual int Capacity() const = 0;

  // The reference's orders at each size of `workload`. Without a GPU these are assumed.
  virtual absl::StatusOr<std::vector<ir::Case>> Survey(const Workload& workload) = 0;

  // Returns at once. A program that was compiled before is not compiled again.
  virtual void Submit(int64_t ticket, const ir::Program& lowered, const Workload& workload) = 0;
  // The next candidate to finish; nothing after `timeout`. An error means that the profiler itself
  // cannot go on, never that a candidate failed.
  virtual absl::StatusOr<std::optional<Finished>> Await(absl::Duration timeout) = 0;
  // Forgets every candidate in flight.
  virtual void Abandon() = 0;

  // Checks `finalists` again and times them at length, interleaved with each other and with the
  // reference. Nothing may be in flight. Fails with DeadlineExceeded after `timeout`.
  virtual absl::StatusOr<std::vector<Result>> Compare(const std::vector<ir::Program>& finalists,
                                                      const Workload& workload,
                                                      absl::Duration timeout) = 0;
};

std::string ToString(MathMode mode);    // "fp32" or "tf32".
std::string ToString(Verdict verdict);  // "passed", "compile_error", "out_of_bounds"...

}  // namespace lora::profiler

#endif  // PROFILER_PROFILER_H_
