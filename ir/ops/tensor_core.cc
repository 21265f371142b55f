#include <array>
#include <cmath>

#include "ir/ops/rows.h"
#include "ir/ops/steps.h"

namespace lora::ir::rows {
namespace {

constexpr char kMmaTf32[] =
    R"(__device__ __forceinline__ void mma_tf32(float* c, const float* a, const float* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
})";

constexpr char kMmaF16[] =
    R"(__device__ __forceinline__ void mma_f16(float* c, const float* a, const float* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
})";

constexpr char kMmaI8[] =
    R"(__device__ __forceinline__ void mma_i8(int* c, const float* a, const float* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
})";

constexpr char kPromote[] =
    R"(// Tensor cores truncate, so their partial sums stay short, and join the whole by rounded additions.
template <typename Partial>
__device__ __forceinline__ void promote(float* c, const Partial* partial, float* energy) {
  for (int i = 0; i < 4; ++i) {
    c[i] = __fadd_rn(c[i], partial[i]);
    energy[i] = __fmaf_rn(c[i], c[i], energy[i]);
  }
})";

constexpr char kMmaF16x1[] =
    R"(__device__ __forceinline__ void mma_f16x1(float* c, const float* a, const float* b, float* energy) {
  mma_f16(c, a, b);
  mma_f16(c, a + 4, b + 2);
  for (int i = 0; i < 4; ++i) energy[i] = __fmaf_rn(c[i], c[i], energy[i]);
})";

constexpr char kMmaF16x3[] = R"(template <int kDepth>
__device__ __forceinline__ void mma_f16x3(float* c, const float* a, const float* b, float* energy) {
  float partial[4] = {};
  #pragma unroll
  for (int k = 0; k < kDepth; k += 16, a += 8, b += 4) {
    mma_f16(partial, a + 4, b);  // Eight words of high parts come first, then eight of low ones.
    mma_f16(partial, a, b + 2);
    mma_f16(partial, a, b);
  }
  promote(c, partial, energy);
})";

constexpr char kMmaTf32x3[] = R"(template <int kDepth>
__device__ __forceinline__ void mma_tf32x3(float* c, const float* a, const float* b, float* energy) {
  float partial[4] = {};
  #pragma unroll
  for (int k = 0; k < kDepth; k += 8, a += 4, b += 2) {
    float a_high[4], a_low[4], b_high[2], b_low[2];
    for (int i = 0; i < 4; ++i) a_low[i] = a[i] - (a_high[i] = round_away(a[i]));
    for (int i = 0; i < 2; ++i) b_low[i] = b[i] - (b_high[i] = round_away(b[i]));
    mma_tf32(partial, a_low, b_high);
    mma_tf32(partial, a_high, b_low);
    mma_tf32(partial, a_high, b_high);
  }
  promote(c, partial, energy);
})";

constexpr char kMmaI8x6[] =
    R"(// Eight words of each digit follow each other, the least significant first.
__device__ __forceinline__ void mma_i8x6(float* c, const float* a, const float* b, float* energy) {
  int high[4] = {}, partial[4] = {128, 128, 128, 128};  // So that the shift rounds.
  mma_i8(high, a + 8, b + 4);
  for (int digit = 0; digit < 3; ++digit) mma_i8(partial, a + 4 * digit, b + 4 - 2 * digit);
  for (int i = 0; i < 4; ++i) partial[i] = high[i] * 256 + (partial[i] >> 8);
  mma_i8(partial, a + 8, b + 2);
  mma_i8(partial, a + 4, b + 4);
  promote(c, partial, energy);
})";

// Follows the PTX manual's formulas rather than the row's layouts, so that each checks the other.
template <int kWords, Step kStep>
void WarpMeaning(OperandValues v) {
  std::array<std::array<float, kWords>, 16> a_rows{};
  std::array<std::array<float, kWords>, 8> b_cols{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < kWords / 2; ++i)
      a_rows[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = v[1][lane * kWords / 2 + i];
    for (int i = 0; i < kWords / 4; ++i)
      b_cols[lane / 4][lane % 4 + i * 4] = v[2][lane * kWords / 4 + i];
  }
  float no_energy = 0;
  for (int slot = 0; slot < kWarpSize * 4; ++slot) {
    const int lane = slot / 4;
    kStep(a_rows[lane / 4 + slot % 4 / 2 * 8], b_cols[lane % 4 * 2 + slot % 2], v[0][slot],
          v.size() > 3 ? v[3][slot] : no_energy);
  }
}

// A product of 16 x kWords by kWords x 8 words. Every `mma.sync` of that size deals its words
// alike.
template <int kWords, Step kStep>
Instruction Product(const char* name, const char* call, const std::vector<std::string>& support) {
  const Mode group{8, 4, Axis::kLane};
  const Mode member{4, 1, Axis::kLane};
  return {
      .name = name,
      .effect = Effect::kMatmul,
      .threads = kWarpSize,
      .least_arch = kAmpere,
      .operands = {Fragment(Access::kUpdate, 4, {group, {2, 2}}, {{2, 1}, member}),
                   Fragment(Access::kRead, kWords / 2, {group, {2, 1}}, {member, {kWords / 4, 2}}),
                   Fragment(Access::kRead, kWords / 4, {member, {kWords / 4, 1}}, {group})},
      .meaning = WarpMeaning<kWords, kStep>,
      .call = call,
      .support = support,
      .sums = kStep == StepTf32 ? "tf32" : name + std::size("mma")};
}

template <int kWords, Step kStep>
Instruction PackedProduct(const char* name, int mmas, const char* function,
                          const std::vector<std::string>& support) {
  const std::string call = std::string(function) + "(&$0, &$1, &$2, &$3);";
  Instruction row = Product<kWords, kStep>(name, call.c_str(), support);
  row.operands.push_back(row.operands[0]);
  row.step = kStep;
  row.terms_per_word = kStep == StepF16 ? 2 : 1;
  row.mmas = mmas;
  row.integer_mmas = kStep == StepI8x6;
  return row;
}

}  // namespace

std::vector<Instruction> TensorCore() {
  const std::vector<std::string> f16x3 = {kMmaF16, kPromote, kMmaF16x3};
  const std::vector<std::string> tf32x3 = {kMmaTf32, kRoundAway, kPromote, kMmaTf32x3};
  const OperandSpec factor = Registers(Access::kRead);
  return {
      {.name = "fma",
       .effect = Effect::kMatmul,
       .operands = {Registers(Access::kUpdate), factor, factor},
       .meaning = [](OperandValues v) { v[0][0] = std::fma(v[1][0], v[2][0], v[0][0]); },
       .call = "$0 = __fmaf_rn($1, $2, $0);"},
      Product<8, StepTf32>("mma.m16n8k8.tf32", "mma_tf32(&$0, &$1, &$2);", {kMmaTf32}),
      PackedProduct<16, StepF16>("mma.f16.k32", 2, "mma_f16x1", {kMmaF16, kMmaF16x1}),
      PackedProduct<16, StepF16x3>("mma.f16x3.k16", 3, "mma_f16x3<16>", f16x3),
      PackedProduct<32, StepF16x3>("mma.f16x3.k32", 6, "mma_f16x3<32>", f16x3),
      PackedProduct<16, StepTf32x3>("mma.tf32x3.k16", 6, "mma_tf32x3<16>", tf32x3),
      PackedProduct<32, StepTf32x3>("mma.tf32x3.k32", 12, "mma_tf32x3<32>", tf32x3),
      PackedProduct<32, StepI8x6>("mma.i8x6.k32", 6, "mma_i8x6", {kMmaI8, kPromote, kMmaI8x6}),
  };
}

}  // namespace lora::ir::rows
