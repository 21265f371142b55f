#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/numerics/arithmetic.h"
#include "ir/ops/sections.h"

namespace lora::ir::sections {
namespace {

void Move(OperandValues v) { std::ranges::copy(v[1], v[0].begin()); }

constexpr char kVector[] = R"(template <typename Element, int kBytes>
struct alignas(kBytes) Vector {
  static constexpr int kCount = kBytes / sizeof(Element);
  Element elements[kCount];
};)";

constexpr char kLoad[] = R"(template <typename To, typename From>
__device__ __forceinline__ void load_b$0(To* to, const From* from) {
  const auto vector = *reinterpret_cast<const Vector<From, $1>*>(from);
  if constexpr (sizeof(To) == sizeof(From)) memcpy(to, &vector, sizeof vector);
  else for (int i = 0; i < vector.kCount; ++i) to[i] = vector.elements[i];
})";

constexpr char kStore[] = R"(template <typename To, typename From>
__device__ __forceinline__ void store_b$0(To* to, const From* from) {
  Vector<To, $1> vector;
  if constexpr (sizeof(To) == sizeof(From)) memcpy(&vector, from, sizeof vector);
  else for (int i = 0; i < vector.kCount; ++i) vector.elements[i] = from[i];
  *reinterpret_cast<Vector<To, $1>*>(to) = vector;
})";

// Of one element. The registers may have another type than the memory.
Instruction ScalarMove(Access memory_access, int count = 1) {
  const bool load = memory_access == Access::kRead;
  const OperandSpec memory{OperandKind::kMemory, memory_access, count};
  return {.name = load ? "load" : "store",
          .effect = Effect::kMove,
          .operands = {load ? Registers(Access::kWrite, count) : memory,
                       load ? memory : Registers(Access::kRead, count)},
          .meaning = Move,
          .call = "$0 = $1;"};
}

Instruction VectorMove(Access memory_access, int words) {
  Instruction op = ScalarMove(memory_access, words);
  op.call = absl::StrCat(op.name, "_b", 32 * words, "(&$0, &$1);");
  op.support = {kVector, absl::Substitute(memory_access == Access::kRead ? kLoad : kStore,
                                          32 * words, 4 * words)};
  absl::StrAppend(&op.name, ".b", 32 * words);
  op.counts_words = true;
  return op;
}

constexpr char kCopyAsync[] =
    R"(__device__ __forceinline__ void cp_async_b$0(void* to, const void* from, bool inside) {
  asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0;"
               "  cp.async.$2.shared.global.L2::128B [%0], [%1], $1, outside; }"
               :: "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(unsigned(inside)));
})";

constexpr char kCommit[] =
    R"(__device__ __forceinline__ void cp_async_commit() { asm volatile("cp.async.commit_group;"); })";

std::vector<Instruction> Synchronisation() {
  Instruction wait =
      Counted("cp.async.wait", Effect::kWait, "cp_async_wait", "cp.async.wait_group");
  wait.least_arch = kAmpere;
  return {
      {.name = "cp.async.commit",
       .effect = Effect::kCommit,
       .least_arch = kAmpere,
       .call = "cp_async_commit();",
       .support = {kCommit}},
      wait,
      {.name = "barrier", .effect = Effect::kBarrier, .call = "__syncthreads();"},
      {.name = "barrier.all",
       .effect = Effect::kBarrier,
       .operands = {Registers(Access::kUpdate)},
       .meaning =
           [](OperandValues v) {
             const bool all = std::count(v[0].begin(), v[0].end(), 0.0f) == 0;
             std::fill(v[0].begin(), v[0].end(), all ? 1 : 0);
           },
       .call = "$0 = __syncthreads_and($0 != 0) != 0;"},
  };
}

// $0: the end of the function's name; $1: that of the instruction's.
constexpr char kLoadMatrices[] =
    R"(__device__ __forceinline__ void load_matrices$0(void* to, const void* row) {
  unsigned words[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4$1.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(unsigned(__cvta_generic_to_shared(row))) : "memory");
  for (int i = 0; i < 4; ++i) memcpy(static_cast<char*>(to) + 4 * i, &words[i], 4);
})";

// Four matrices of 8 x 4 words. Each lane names one row, and gets one word of each matrix. Only
// elements of 16 bits can be transposed: a word then holds neighbours in a column.
template <bool kTransposes>
Instruction LoadMatrices() {
  const auto meaning = [](OperandValues v) {
    const int per_word = static_cast<int>(v[0].size()) / (4 * kWarpSize);
    const int row_length = 4 * per_word;
    for (int slot = 0; slot < std::ssize(v[0]); ++slot) {
      const int lane = slot / row_length;
      const int matrix = slot % row_length / per_word;
      int row = lane / 4;
      int col = lane % 4 * per_word + slot % per_word;
      if (kTransposes) std::swap(row, col);
      v[0][slot] = v[1][(matrix * 8 + row) * row_length + col];
    }
  };
  const char* suffix = kTransposes ? "_transposed" : "";
  return {.name = kTransposes ? "ldmatrix.x4.trans" : "ldmatrix.x4",
          .effect = Effect::kMove,
          .threads = kWarpSize,
          .least_arch = 75,
          .operands = {Registers(Access::kWrite, 4), {OperandKind::kShared, Access::kRead, 4}},
          .meaning = meaning,
          .call = absl::StrCat("load_matrices", suffix, "(&$0, &$1);"),
          .support = {absl::Substitute(kLoadMatrices, suffix, kTransposes ? ".trans" : "")},
          .counts_words = true};
}

// Each lane gets the value of the one whose number differs from its own in the bit `kDistance`.
template <int kDistance>
Instruction Shuffle() {
  return {.name = absl::StrCat("shfl.bfly.", kDistance),
          .effect = Effect::kMove,
          .threads = kWarpSize,
          .operands = {Registers(Access::kWrite), Registers(Access::kRead)},
          .meaning =
              [](OperandValues v) {
                for (int lane = 0; lane < kWarpSize; ++lane) v[0][lane] = v[1][lane ^ kDistance];
              },
          .call = absl::StrCat("$0 = __shfl_xor_sync(~0u, $1, ", kDistance, ");")};
}

// Magnitudes are ordered as their bits are, so the result does not depend on who comes first.
constexpr char kAtomicMax[] =
    R"(__device__ __forceinline__ void raise_to(float* greatest, float magnitude) {
  const unsigned bits = __float_as_uint(magnitude);
  if (bits != 0) atomicMax(reinterpret_cast<unsigned*>(greatest), bits);
})";

Instruction AtomicMax() {
  return {.name = "atomic.max",
          .effect = Effect::kAtomic,
          .operands = {{OperandKind::kGlobal, Access::kUpdate}, Registers(Access::kRead)},
          .meaning = [](OperandValues v) { v[0][0] = MaxMagnitude(v[0][0], v[1][0]); },
          .call = "raise_to(&$0, $1);",
          .support = {kAtomicMax}};
}

constexpr char kAtomicOr[] =
    R"(__device__ __forceinline__ void set_bits(float* word, float bits) {
  if (__float_as_uint(bits) != 0) atomicOr(reinterpret_cast<unsigned*>(word), __float_as_uint(bits));
})";

Instruction AtomicOr() {
  return {.name = "atomic.or",
          .effect = Effect::kAtomic,
          .operands = {{OperandKind::kGlobal, Access::kUpdate}, Registers(Access::kRead)},
          .meaning = [](OperandValues v) { v[0][0] = BitwiseOr(v[0][0], v[1][0]); },
          .call = "set_bits(&$0, $1);",
          .support = {kAtomicOr}};
}

Instruction CopyAsync(int words) {
  const char* cache = words == 4 ? "cg" : "ca";  // Only 16 bytes may bypass L1.
  return {.name = absl::StrCat("cp.async.b", 32 * words),
          .effect = Effect::kAsyncMove,
          .least_arch = kAmpere,
          .operands = {{OperandKind::kShared, Access::kWrite, words},
                       {OperandKind::kGlobal, Access::kRead, words},
                       {OperandKind::kGuard}},
          .meaning = Move,
          .call = absl::StrCat("cp_async_b", 32 * words, "(&$0, &$1, $2);"),
          .support = {absl::Substitute(kCopyAsync, 32 * words, 4 * words, cache)},
          .counts_words = true};
}

}  // namespace

std::vector<Instruction> Memory() {
  std::vector<Instruction> section = Synchronisation();
  for (const int words : {1, 2, 4}) {
    section.insert(section.end(), {VectorMove(Access::kRead, words),
                                   VectorMove(Access::kWrite, words), CopyAsync(words)});
  }
  section.insert(section.end(),
                 {ScalarMove(Access::kRead), ScalarMove(Access::kWrite), LoadMatrices<false>(),
                  LoadMatrices<true>(), AtomicMax(), AtomicOr(), Shuffle<1>(), Shuffle<2>(),
                  Shuffle<4>(), Shuffle<8>(), Shuffle<16>()});
  return section;
}

}  // namespace lora::ir::sections
