#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/numerics/arithmetic.h"
#include "ir/ops/sections.h"
#include "ir/text/keywords.h"

namespace lora::ir::sections {

const char kWordAt[] =
    R"(__device__ __forceinline__ unsigned word_at(const void* elements, int index) {
  unsigned word;
  memcpy(&word, static_cast<const char*>(elements) + 4 * index, 4);
  return word;
})";

namespace {

// $0: the function; $1: the end of the instruction; $2, $3: the type of a sum, and its constraint.
constexpr char kMma[] =
    R"(__device__ __forceinline__ void $0(void* sums, const void* a, const void* b) {
  $2* const c = static_cast<$2*>(sums);
  asm("mma.sync.aligned.m16n8$1 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+$3"(c[0]), "+$3"(c[1]), "+$3"(c[2]), "+$3"(c[3])
      : "r"(word_at(a, 0)), "r"(word_at(a, 1)), "r"(word_at(a, 2)), "r"(word_at(a, 3)),
        "r"(word_at(b, 0)), "r"(word_at(b, 1)));
})";

// Follows the PTX manual's formulas rather than the instruction's layouts, so that each checks the
// other.
template <Factor kFactor>
void MmaMeaning(OperandValues v) {
  constexpr int kPer = PerWord(kFactor);
  std::array<std::array<float, kMmaWords * kPer>, 16> a_rows{};
  std::array<std::array<float, kMmaWords * kPer>, 8> b_cols{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4 * kPer; ++i) {
      const int word = i / kPer;
      a_rows[lane / 4 + word % 2 * 8][(lane % 4 + word / 2 * 4) * kPer + i % kPer] =
          v[1][lane * 4 * kPer + i];
      if (word < 2)
        b_cols[lane / 4][(lane % 4 + word * 4) * kPer + i % kPer] = v[2][lane * 2 * kPer + i];
    }
  }
  for (int slot = 0; slot < kWarpSize * 4; ++slot) {
    const int lane = slot / 4;
    v[0][slot] = MmaStep(v.cores, kFactor, v[0][slot], a_rows[lane / 4 + slot % 4 / 2 * 8],
                         b_cols[lane % 4 * 2 + slot % 2]);
  }
}

OperandSpec Fragment(Access access, int count, std::vector<Mode> rows, std::vector<Mode> cols) {
  return {OperandKind::kRegister, access, count, Layout{{std::move(rows), std::move(cols)}}};
}

template <Factor kFactor>
Instruction Mma() {
  constexpr int kPer = PerWord(kFactor);
  const Mode group{8, 4, Axis::kLane};
  const Mode member{4, 1, Axis::kLane};
  const auto along_k = [&](int second_half) {
    std::vector<Mode> modes = {member, {2, second_half}};
    if (kPer > 1) modes.insert(modes.begin(), {kPer, 1});
    return modes;
  };
  const bool integer = kFactor == Factor::kS8;
  const std::string function = absl::StrCat("mma_", Keyword(kFactor));
  const std::string types = absl::StrCat(MmaTypes(kFactor, ".row.col"), integer ? ".s32" : ".f32");
  return {.name = absl::StrCat("mma.m16n8k", kMmaWords * kPer, ".", Keyword(kFactor)),
          .effect = Effect::kMatmul,
          .threads = kWarpSize,
          .least_arch = kAmpere,
          .operands = {Fragment(Access::kUpdate, 4, {group, {2, 2}}, {{2, 1}, member}),
                       Fragment(Access::kRead, 4 * kPer, {group, {2, kPer}}, along_k(2 * kPer)),
                       Fragment(Access::kRead, 2 * kPer, along_k(kPer), {group})},
          .meaning = MmaMeaning<kFactor>,
          .call = function + "(&$0, &$1, &$2);",
          .support = {kWordAt, absl::Substitute(kMma, function, types, integer ? "int" : "float",
                                                integer ? "r" : "f")},
          .factor = kFactor};
}

}  // namespace

std::string MmaTypes(Factor factor, const char* between) {
  return absl::StrCat("k", kMmaWords * PerWord(factor), between,
                      factor == Factor::kS8 ? ".s32." : ".f32.", Keyword(factor), ".",
                      Keyword(factor));
}

std::vector<Instruction> TensorCore() {
  const OperandSpec factor = Registers(Access::kRead);
  return {{.name = "fma",
           .effect = Effect::kMatmul,
           .operands = {Registers(Access::kUpdate), factor, factor},
           .meaning = [](OperandValues v) { v[0][0] = std::fma(v[1][0], v[2][0], v[0][0]); },
           .call = "$0 = __fmaf_rn($1, $2, $0);"},
          Mma<Factor::kTf32>(),
          Mma<Factor::kF16>(),
          Mma<Factor::kBf16>(),
          Mma<Factor::kS8>()};
}

}  // namespace lora::ir::sections
