#include <array>
#include <cmath>
#include <utility>

#include "ir/arithmetic.h"
#include "ir/rows/rows.h"
#include "ir/words.h"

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
    R"(__device__ __forceinline__ void mma_i8(int* c, const unsigned* a, const unsigned* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
})";

constexpr char kPermute[] =
    R"(__device__ __forceinline__ unsigned permute(float x, float y, unsigned bytes) {
  return __byte_perm(__float_as_uint(x), __float_as_uint(y), bytes);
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

constexpr char kMmaI8x6[] = R"(// Byte `digit` of four words that lie `step` apart.
__device__ __forceinline__ unsigned digits(const float* words, int step, int digit) {
  const unsigned bytes = 0x40 + 0x11 * digit;
  return __byte_perm(permute(words[0], words[step], bytes),
                     permute(words[2 * step], words[3 * step], bytes), 0x5410);
}

__device__ __forceinline__ void mma_i8x6(float* c, const float* a, const float* b, float* energy) {
  unsigned a_digits[3][4], b_digits[3][2];
  for (int digit = 0; digit < 3; ++digit) {
    for (int i = 0; i < 4; ++i) a_digits[digit][i] = digits(a + i / 2 * 8 + i % 2, 2, digit);
    for (int i = 0; i < 2; ++i) b_digits[digit][i] = digits(b + i * 4, 1, digit);
  }
  int high[4] = {}, partial[4] = {128, 128, 128, 128};  // So that the shift rounds.
  mma_i8(high, a_digits[2], b_digits[2]);
  for (int digit = 0; digit < 3; ++digit) mma_i8(partial, a_digits[digit], b_digits[2 - digit]);
  for (int i = 0; i < 4; ++i) partial[i] = high[i] * 256 + (partial[i] >> 8);
  mma_i8(partial, a_digits[2], b_digits[1]);
  mma_i8(partial, a_digits[1], b_digits[2]);
  promote(c, partial, energy);
})";

using Words = std::span<const float>;
using Step = void (*)(Words a, Words b, float& sum, float& energy);

void Promote(float partial, float& sum, float& energy) {
  sum += partial;
  energy = std::fma(sum, sum, energy);
}

// One `mma.sync` on the eight words of fp16 pairs that `a` and `b` start with.
float HalfProducts(float sum, Words a, Words b) {
  std::array<float, 2 * kTensorCoreDepth> x{};
  auto y = x;
  for (int k = 0; k < std::ssize(x); ++k) {
    x[k] = UnpackHalf(a[k / 2], k % 2);
    y[k] = UnpackHalf(b[k / 2], k % 2);
  }
  return TensorCoreStep(sum, x, y);
}

void StepF16x1(Words a, Words b, float& sum, float& energy) {
  sum = HalfProducts(HalfProducts(sum, a, b), a.subspan(8), b.subspan(8));
  energy = std::fma(sum, sum, energy);
}

void StepF16x3(Words a, Words b, float& sum, float& energy) {
  float partial = 0;
  for (size_t high = 0; high < a.size(); high += 16) {
    partial = HalfProducts(partial, a.subspan(high + 8), b.subspan(high));
    partial = HalfProducts(partial, a.subspan(high), b.subspan(high + 8));
    partial = HalfProducts(partial, a.subspan(high), b.subspan(high));
  }
  Promote(partial, sum, energy);
}

void StepTf32x3(Words a, Words b, float& sum, float& energy) {
  float partial = 0;
  for (size_t start = 0; start < a.size(); start += kTensorCoreDepth) {
    std::array<std::array<float, kTensorCoreDepth>, 2> x{};
    auto y = x;
    for (size_t k = 0; k < kTensorCoreDepth; ++k) {
      x[0][k] = RoundToTf32(a[start + k], kTf32Away);
      y[0][k] = RoundToTf32(b[start + k], kTf32Away);
      x[1][k] = a[start + k] - x[0][k];
      y[1][k] = b[start + k] - y[0][k];
    }
    partial =
        TensorCoreStep(TensorCoreStep(TensorCoreStep(partial, x[1], y[0]), x[0], y[1]), x[0], y[0]);
  }
  Promote(partial, sum, energy);
}

void StepI8x6(Words a, Words b, float& sum, float& energy) {
  std::array<int, 5> by_weight{};
  for (size_t k = 0; k < a.size(); ++k) {
    for (int i = 0; i < 3; ++i) {
      for (int j = 2 - i; j < 3; ++j)
        by_weight[i + j] += UnpackDigit(a[k], i) * UnpackDigit(b[k], j);
    }
  }
  Promote(static_cast<float>(by_weight[4] * 256 + by_weight[3] + ((by_weight[2] + 128) >> 8)), sum,
          energy);
}

void StepTf32(Words a, Words b, float& sum, float& /*energy*/) { sum = TensorCoreStep(sum, a, b); }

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
  const auto fragment = [](Access access, int count, std::vector<Mode> rows,
                           std::vector<Mode> cols) {
    return OperandSpec{OperandKind::kRegister, access, count,
                       Layout{{std::move(rows), std::move(cols)}}};
  };
  return {
      .name = name,
      .effect = Effect::kMatmul,
      .threads = kWarpSize,
      .least_arch = kAmpere,
      .operands = {fragment(Access::kUpdate, 4, {group, {2, 2}}, {{2, 1}, member}),
                   fragment(Access::kRead, kWords / 2, {group, {2, 1}}, {member, {kWords / 4, 2}}),
                   fragment(Access::kRead, kWords / 4, {member, {kWords / 4, 1}}, {group})},
      .meaning = WarpMeaning<kWords, kStep>,
      .call = call,
      .support = support};
}

template <int kWords, Step kStep>
Instruction PackedProduct(const char* name, int mmas, const char* function,
                          const std::vector<std::string>& support) {
  const std::string call = std::string(function) + "(&$0, &$1, &$2, &$3);";
  Instruction row = Product<kWords, kStep>(name, call.c_str(), support);
  row.operands.push_back(row.operands[0]);
  row.step = kStep;
  row.terms_per_word = kStep == StepF16x1 ? 2 : 1;
  row.mmas = mmas;
  row.integer_mmas = kStep == StepI8x6;
  return row;
}

}  // namespace

std::vector<Instruction> TensorCore() {
  const std::vector<std::string> f16x3 = {kMmaF16, kPromote, kMmaF16x3};
  const std::vector<std::string> tf32x3 = {kMmaTf32, kRoundAway, kPromote, kMmaTf32x3};
  return {
      Product<8, StepTf32>("mma.m16n8k8.tf32", "mma_tf32(&$0, &$1, &$2);", {kMmaTf32}),
      PackedProduct<16, StepF16x1>("mma.f16.k32", 2, "mma_f16x1", {kMmaF16, kMmaF16x1}),
      PackedProduct<16, StepF16x3>("mma.f16x3.k16", 3, "mma_f16x3<16>", f16x3),
      PackedProduct<32, StepF16x3>("mma.f16x3.k32", 6, "mma_f16x3<32>", f16x3),
      PackedProduct<16, StepTf32x3>("mma.tf32x3.k16", 6, "mma_tf32x3<16>", tf32x3),
      PackedProduct<32, StepTf32x3>("mma.tf32x3.k32", 12, "mma_tf32x3<32>", tf32x3),
      PackedProduct<32, StepI8x6>("mma.i8x6.k32", 6, "mma_i8x6",
                                  {kMmaI8, kPermute, kPromote, kMmaI8x6}),
  };
}

}  // namespace lora::ir::rows
