// What is known of a candidate after its trial. The worker shares this header, so it needs only the
// standard library.

#ifndef PROFILER_RESULT_H_
#define PROFILER_RESULT_H_

#include <cstdint>
#include <map>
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

// What the hardware's counters say of one kernel, run alone. All but the time are from 0 to 1.
struct Counters {
  std::string kernel;
  double ms = 0;
  // Each unit's work, as a share of what it could have done in that time.
  double tensor = 0;
  double fma = 0;
  double issue = 0;
  double shared = 0;
  double l2 = 0;
  double dram = 0;
  double bank_conflicts = 0;             // The share of shared-memory wavefronts that they cause.
  double occupancy = 0;                  // Resident warps, of as many as an SM can hold.
  std::map<std::string, double> stalls;  // The share of the warps' time that each reason takes.
};

struct Result {
  Verdict verdict = Verdict::kPassed;
  std::string detail;          // In one line: why it failed, or else why its counters are missing.
  bool bit_identical = false;  // To the reference, in every check.
  std::vector<Timing> timings;
  // For each kernel of a call at the first size, on the first family. Empty if they were not read.
  std::vector<Counters> counters;
};

}  // namespace lora::profiler

#endif  // PROFILER_RESULT_H_
