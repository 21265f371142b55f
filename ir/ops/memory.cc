#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/numerics/arithmetic.h"
#include "ir/ops/sections.h"

namespace lora::ir::sections {
namespace {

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
  Instruction op = MemoryMove(memory_access, width);
  op.name = MoveName(verb, width, ElementType::kF32);
  op.call = "$0 = $1;";
  if (width > 1) {
    op.call = absl::StrCat(verb, width, "(&$0, &$1);");
    op.support = {absl::Substitute(load ? kLoad : kStore, width)};
  }
  return op;
}

constexpr char kCopyAsync[] =
    R"(__device__ __forceinline__ void cp_async$0(void* to, const void* from, bool inside) {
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

constexpr char kLoadMatrices[] =
    R"(__device__ __forceinline__ void load_matrices(float* to, const float* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3])
               : "r"(unsigned(__cvta_generic_to_shared(row))) : "memory");
})";

// Four matrices of 8 x 4 words. Each lane names one row, and gets one word of each matrix.
Instruction LoadMatrices() {
  return {.name = "ldmatrix.x4",
          .effect = Effect::kMove,
          .threads = kWarpSize,
          .least_arch = 75,
          .operands = {Registers(Access::kWrite, 4), {OperandKind::kShared, Access::kRead, 4}},
          .meaning =
              [](OperandValues v) {
                for (int lane = 0; lane < kWarpSize; ++lane) {
                  for (int i = 0; i < 4; ++i) v[0][lane * 4 + i] = v[1][i * kWarpSize + lane];
                }
              },
          .call = "load_matrices(&$0, &$1);",
          .support = {kLoadMatrices}};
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

}  // namespace

Instruction MemoryMove(Access memory_access, int width) {
  const bool load = memory_access == Access::kRead;
  const OperandSpec memory{OperandKind::kMemory, memory_access, width};
  return {.effect = Effect::kMove,
          .operands = {load ? Registers(Access::kWrite, width) : memory,
                       load ? memory : Registers(Access::kRead, width)},
          .meaning = Move};
}

Instruction CopyAsync(int width, ElementType type) {
  const int words = width / PerWord(type);
  const char* cache = words == 4 ? "cg" : "ca";  // Only 16 bytes may bypass L1.
  return {.name = MoveName("cp.async", width, type),
          .effect = Effect::kAsyncMove,
          .least_arch = kAmpere,
          .operands = {{OperandKind::kShared, Access::kWrite, width},
                       {OperandKind::kGlobal, Access::kRead, width},
                       {OperandKind::kGuard}},
          .meaning = Move,
          .call = absl::StrCat("cp_async", words, "(&$0, &$1, $2);"),
          .support = {absl::Substitute(kCopyAsync, words, 4 * words, cache)}};
}

std::vector<Instruction> Memory() {
  std::vector<Instruction> section = Synchronisation();
  for (const int width : {1, 2, 4}) {
    section.insert(section.end(),
                   {LoadOrStore(Access::kRead, width), LoadOrStore(Access::kWrite, width),
                    CopyAsync(width, ElementType::kF32)});
  }
  section.insert(section.end(), {LoadMatrices(), AtomicMax(), Shuffle<1>(), Shuffle<2>(),
                                 Shuffle<4>(), Shuffle<8>(), Shuffle<16>()});
  return section;
}

}  // namespace lora::ir::sections
