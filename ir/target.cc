#include "ir/target.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "ir/ops/instruction.h"
#include "ir/status.h"

namespace lora::ir {
namespace {

constexpr int64_t kKiB = 1024;

constexpr std::array<Target, 10> kTargets = {{
    {70, 80, 2048, 96 * kKiB, 96 * kKiB},
    {75, 40, 1024, 64 * kKiB, 64 * kKiB},
    {80, 108, 2048, 163 * kKiB, 164 * kKiB},
    {86, 82, 1536, 99 * kKiB, 100 * kKiB},
    {87, 16, 1536, 163 * kKiB, 164 * kKiB},
    {89, 128, 1536, 99 * kKiB, 100 * kKiB},
    {90, 132, 2048, 227 * kKiB, 228 * kKiB},
    {90, 132, 2048, 227 * kKiB, 228 * kKiB, /*specific=*/true},
    {100, 148, 2048, 227 * kKiB, 228 * kKiB},
    {120, 170, 1536, 99 * kKiB, 100 * kKiB},
}};

}  // namespace

std::string Target::Name() const { return absl::StrCat("sm_", arch, specific ? "a" : ""); }

bool Target::Has(const Instruction& op) const {
  return op.specific ? specific && arch == op.least_arch : arch >= op.least_arch;
}

absl::StatusOr<Target> FindTarget(const std::string& name) {
  for (const Target& target : kTargets) {
    if (target.Name() == name) return target;
  }
  const auto append_name = [](std::string* out, const Target& target) { *out += target.Name(); };
  return Invalid("unknown architecture `", name, "`; known are ",
                 absl::StrJoin(kTargets, ", ", append_name));
}

int ResidentBlocks(const Target& target, int threads, int registers, int64_t shared_bytes) {
  constexpr int kRegisterGranule = 8;
  constexpr int kMaxBlocks = 16;
  const int granted = std::max(1, (registers + kRegisterGranule - 1) / kRegisterGranule);
  const int64_t reserved = target.shared_bytes_per_sm - target.shared_bytes_per_block;
  const int64_t by_memory =
      target.shared_bytes_per_sm / std::max<int64_t>(1, shared_bytes + reserved);
  return static_cast<int>(
      std::min<int64_t>({kMaxBlocks, target.max_threads_per_sm / threads,
                         kRegistersPerSm / (granted * kRegisterGranule * threads), by_memory}));
}

}  // namespace lora::ir
