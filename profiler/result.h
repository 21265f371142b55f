// What is known of a candidate after its trial. The worker shares this header, so it needs only the
// standard library.

#ifndef PROFILER_RESULT_H_
#define PROFILER_RESULT_H_

#include <cstdint>
#include <string>
#include <vector>

namespace lora::profiler {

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

}  // namespace lora::profiler

#endif  // PROFILER_RESULT_H_
