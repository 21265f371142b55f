// The limits of the GPU that a program is scheduled for.

#ifndef IR_TARGET_H_
#define IR_TARGET_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "ir/numerics/arithmetic.h"

namespace lora::ir {

struct Instruction;

inline constexpr int kHopper = 90;
inline constexpr int kRegistersPerSm = 65536;
inline constexpr int kSchedulersPerSm = 4;
inline constexpr int kMaxRegistersPerThread = 255;
inline constexpr int kMaxThreadsPerBlock = 1024;

struct Target {
  int arch = 0;  // 86 for sm_86.
  int sms = 0;   // Of a typical card; a measured search takes the real count.
  int max_threads_per_sm = 0;
  int64_t shared_bytes_per_block = 0;
  int64_t shared_bytes_per_sm = 0;
  bool specific = false;  // As sm_90a: it also has the instructions that no later architecture has.

  std::string Name() const;
  TensorCores Cores() const { return arch < kHopper ? kAmpereCores : kHopperCores; }
  bool Has(const Instruction& op) const;
  // Such cards run fp16 MMAs with fp32 sums at half rate, and int8 ones at full.
  bool IsGeForce() const { return arch == 86 || arch == 89 || arch == 120; }
};

// Takes "sm_86". The error lists the names that are known.
absl::StatusOr<Target> FindTarget(const std::string& name);

// How many such blocks one SM holds at once.
int ResidentBlocks(const Target& target, int threads, int registers, int64_t shared_bytes);

}  // namespace lora::ir

#endif  // IR_TARGET_H_
