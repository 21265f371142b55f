#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/ops/sections.h"

namespace lora::ir::sections {
namespace {

constexpr char kVector[] = R"(template <typename Element, int kCount>
struct alignas(kCount * sizeof(Element)) Vector {
  Element elements[kCount];
};)";

constexpr char kLoadNarrow[] = R"(template <int kCount, typename To, typename From>
__device__ __forceinline__ void load_narrow(To* to, const From* from) {
  const auto vector = *reinterpret_cast<const Vector<From, kCount>*>(from);
  for (int i = 0; i < kCount; ++i) to[i] = vector.elements[i];
})";

constexpr char kStoreNarrow[] = R"(template <int kCount, typename To, typename From>
__device__ __forceinline__ void store_narrow(To* to, const From* from) {
  Vector<To, kCount> vector;
  for (int i = 0; i < kCount; ++i) vector.elements[i] = from[i];
  *reinterpret_cast<Vector<To, kCount>*>(to) = vector;
})";

// The registers may be of either width.
Instruction NarrowLoadOrStore(Access memory_access, int width) {
  const bool load = memory_access == Access::kRead;
  Instruction op = MemoryMove(memory_access, width);
  op.name = MoveName(load ? "load" : "store", width, ElementType::kBf16);
  op.call = absl::StrCat(load ? "load" : "store", "_narrow<", width, ">(&$0, &$1);");
  op.support = {kVector, load ? kLoadNarrow : kStoreNarrow};
  return op;
}

// $0: the end of the function's name; $1: that of the instruction's.
constexpr char kLoadNarrowMatrices[] =
    R"(__device__ __forceinline__ void load_narrow_matrices$0(void* to, const void* row) {
  unsigned words[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4$1.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(unsigned(__cvta_generic_to_shared(row))) : "memory");
  for (int i = 0; i < 4; ++i) memcpy(static_cast<char*>(to) + 4 * i, &words[i], 4);
})";

// Four matrices of 8 x 8. Each lane names one row, and gets two elements of each matrix: neighbours
// in a row, or in a column if it transposes.
template <bool kTransposes>
Instruction LoadMatrices() {
  const auto meaning = [](OperandValues v) {
    for (int slot = 0; slot < kWarpSize * 8; ++slot) {
      const int lane = slot / 8;
      const int line = lane / 4;
      const int along = lane % 4 * 2 + slot % 2;
      v[0][slot] = v[1][slot % 8 / 2 * 64 + (kTransposes ? along * 8 + line : line * 8 + along)];
    }
  };
  const char* suffix = kTransposes ? "_transposed" : "";
  return {.name = kTransposes ? "ldmatrix.x4.narrow.trans" : "ldmatrix.x4.narrow",
          .effect = Effect::kMove,
          .threads = kWarpSize,
          .least_arch = 75,
          .operands = {Registers(Access::kWrite, 8), {OperandKind::kShared, Access::kRead, 8}},
          .meaning = meaning,
          .call = absl::StrCat("load_narrow_matrices", suffix, "(&$0, &$1);"),
          .support = {absl::Substitute(kLoadNarrowMatrices, suffix, kTransposes ? ".trans" : "")}};
}

}  // namespace

std::vector<Instruction> Narrow() {
  std::vector<Instruction> section = {LoadMatrices<false>(), LoadMatrices<true>()};
  for (const int width : {2, 4, 8}) {
    section.insert(section.end(), {NarrowLoadOrStore(Access::kRead, width),
                                   NarrowLoadOrStore(Access::kWrite, width),
                                   CopyAsync(width, ElementType::kBf16)});
  }
  return section;
}

}  // namespace lora::ir::sections
