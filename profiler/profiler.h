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
#include "profiler/result.h"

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

struct Workload {
  MathMode mode = MathMode::kFp32;
  std::vector<int64_t> d;
  double counters_from = 0;  // The least speedup that earns a reading of counters; 0 for none.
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
std::optional<Verdict> ParseVerdict(const std::string& text);

}  // namespace lora::profiler

#endif  // PROFILER_PROFILER_H_
