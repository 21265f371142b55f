#include "ir/instruction.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/arithmetic.h"

namespace lora::ir {
namespace {

constexpr int kAmpere = 80;

OperandSpec Registers(Access access, int count = 1) {
  return {OperandKind::kRegister, access, count};
}

void Move(OperandValues v) { std::copy(v[1].begin(), v[1].end(), v[0].begin()); }

Instruction Elementwise(const char* name, int inputs, void (*meaning)(OperandValues),
                        const char* call, const char* support = "", int least_arch = 0) {
  std::vector<OperandSpec> operands(1 + inputs, Registers(Access::kRead));
  operands[0].access = Access::kWrite;
  return {name, Effect::kElementwise, 1, least_arch, operands, meaning, call, support};
}

constexpr char kRoundEven[] = R"(__device__ __forceinline__ float round_even(float x) {
  unsigned bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  if (isfinite(x)) bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
#endif
  return __uint_as_float(bits);
})";

constexpr char kRoundAway[] = R"(__device__ __forceinline__ float round_away(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
})";

// The intrinsics keep nvcc from fusing a multiplication with an addition.
std::vector<Instruction> ScalarArithmetic() {
  const OperandSpec in = Registers(Access::kRead);
  return {
      Elementwise(
          "zero", 0, [](OperandValues v) { v[0][0] = 0; }, "$0 = 0.0f;"),
      Elementwise("copy", 1, Move, "$0 = $1;"),
      Elementwise(
          "add", 2, [](OperandValues v) { v[0][0] = v[1][0] + v[2][0]; },
          "$0 = __fadd_rn($1, $2);"),
      Elementwise(
          "add.zero", 1, [](OperandValues v) { v[0][0] = v[1][0] + 0.0f; },
          "$0 = __fadd_rn($1, 0.0f);"),
      Elementwise(
          "round.even", 1, [](OperandValues v) { v[0][0] = RoundToTf32(v[1][0], kTf32Even); },
          "$0 = round_even($1);", kRoundEven, kAmpere),
      Elementwise(
          "round.away", 1, [](OperandValues v) { v[0][0] = RoundToTf32(v[1][0], kTf32Away); },
          "$0 = round_away($1);", kRoundAway, kAmpere),
      {.name = "fma",
       .effect = Effect::kMatmul,
       .operands = {Registers(Access::kUpdate), in, in},
       .meaning = [](OperandValues v) { v[0][0] = std::fma(v[1][0], v[2][0], v[0][0]); },
       .call = "$0 = __fmaf_rn($1, $2, $0);"},
  };
}

constexpr char kMmaTf32[] =
    R"(__device__ __forceinline__ void mma_tf32(float* c, const float* a, const float* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
})";

// Follows the PTX manual's formulas rather than the row's layouts, so that each checks the other.
void MmaTf32Meaning(OperandValues v) {
  std::array<std::array<float, 8>, 16> a_rows{};
  std::array<std::array<float, 8>, 8> b_cols{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i)
      a_rows[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = v[1][lane * 4 + i];
    for (int i = 0; i < 2; ++i) b_cols[lane / 4][lane % 4 + i * 4] = v[2][lane * 2 + i];
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      float& sum = v[0][lane * 4 + i];
      sum = TensorCoreStep(sum, a_rows[lane / 4 + i / 2 * 8], b_cols[lane % 4 * 2 + i % 2]);
    }
  }
}

Instruction MmaTf32() {
  const Mode group{8, 4, Axis::kLane};
  const Mode member{4, 1, Axis::kLane};
  const auto slots = [](int stride) { return Mode{2, stride}; };
  const auto fragment = [](Access access, int count, std::vector<Mode> rows,
                           std::vector<Mode> cols) {
    return OperandSpec{OperandKind::kRegister, access, count,
                       Layout{{std::move(rows), std::move(cols)}}};
  };
  return {.name = "mma.m16n8k8.tf32",
          .effect = Effect::kMatmul,
          .threads = kWarpSize,
          .least_arch = kAmpere,
          .operands = {fragment(Access::kUpdate, 4, {group, slots(2)}, {slots(1), member}),
                       fragment(Access::kRead, 4, {group, slots(1)}, {member, slots(2)}),
                       fragment(Access::kRead, 2, {member, slots(1)}, {group})},
          .meaning = MmaTf32Meaning,
          .call = "mma_tf32(&$0, &$1, &$2);",
          .support = kMmaTf32};
}

constexpr char kLoad[] = R"(__device__ __forceinline__ void load$0(float* to, const float* from) {
  const float$0 vector = *reinterpret_cast<const float$0*>(from);
  memcpy(to, &vector, sizeof vector);
})";

constexpr char kStore[] = R"(__device__ __forceinline__ void store$0(float* to, const float* from) {
  float$0 vector;
  memcpy(&vector, from, sizeof vector);
  *reinterpret_cast<float$0*>(to) = vector;
})";

Instruction LoadOrStore(Access memory_access, int width) {
  const bool load = memory_access == Access::kRead;
  const char* verb = load ? "load" : "store";
  const OperandSpec memory{OperandKind::kMemory, memory_access, width};
  return {.name = absl::StrCat(verb, ".", width),
          .effect = Effect::kMove,
          .operands = {load ? Registers(Access::kWrite, width) : memory,
                       load ? memory : Registers(Access::kRead, width)},
          .meaning = Move,
          .call = width == 1 ? "$0 = $1;" : absl::StrCat(verb, width, "(&$0, &$1);"),
          .support = width == 1 ? "" : absl::Substitute(load ? kLoad : kStore, width)};
}

constexpr char kCopyAsync[] =
    R"(__device__ __forceinline__ void copy_async$0(float* to, const float* from, bool inside) {
  asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0;"
               "  cp.async.$2.shared.global.L2::128B [%0], [%1], $1, outside; }"
               :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(unsigned(inside)));
})";

Instruction CopyAsync(int width) {
  const char* cache = width == 4 ? "cg" : "ca";  // Only 16 bytes may bypass L1.
  return {.name = absl::StrCat("cp.async.", width),
          .effect = Effect::kAsyncMove,
          .least_arch = kAmpere,
          .operands = {{OperandKind::kShared, Access::kWrite, width},
                       {OperandKind::kGlobal, Access::kRead, width},
                       {OperandKind::kGuard}},
          .meaning = Move,
          .call = absl::StrCat("copy_async", width, "(&$0, &$1, $2);"),
          .support = absl::Substitute(kCopyAsync, width, 4 * width, cache)};
}

std::vector<Instruction> Synchronisation() {
  return {
      {.name = "cp.async.commit",
       .effect = Effect::kCommit,
       .least_arch = kAmpere,
       .call = R"(asm volatile("cp.async.commit_group;");)"},
      {.name = "cp.async.wait",
       .effect = Effect::kWait,
       .least_arch = kAmpere,
       .operands = {{OperandKind::kInteger}},
       .call = R"(asm volatile("cp.async.wait_group $0;" ::: "memory");)"},
      {.name = "barrier", .effect = Effect::kBarrier, .call = "__syncthreads();"},
  };
}

std::vector<Instruction> BuildTable() {
  std::vector<Instruction> table = ScalarArithmetic();
  table.push_back(MmaTf32());
  for (const int width : {1, 2, 4}) {
    table.push_back(LoadOrStore(Access::kRead, width));
    table.push_back(LoadOrStore(Access::kWrite, width));
    table.push_back(CopyAsync(width));
  }
  for (Instruction& row : Synchronisation()) table.push_back(std::move(row));
  return table;
}

}  // namespace

std::span<const Instruction> Instructions() {
  static const std::vector<Instruction> table = BuildTable();
  return table;
}

const Instruction* FindInstruction(const std::string& name) {
  for (const Instruction& row : Instructions()) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

}  // namespace lora::ir
