#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "absl/strings/str_cat.h"
#include "ir/numerics/words.h"
#include "ir/ops/rows.h"

namespace lora::ir::rows {
namespace {

constexpr int kSamples = 16;

// bf16 has fp32's exponents, but its subnormals end 16 bits sooner. So each slice is raised to
// about the size of the one before it.
constexpr char kSlice[] =
    R"(// x is the sum of slices 0, 1 and 2, in units of 1, 2^-7 and 2^-14. Each is exact in bf16.
__device__ __forceinline__ float bf16_slice(float x, int slice) {
  const auto cut = [](float value) { return __uint_as_float(__float_as_uint(value) & ~0xffffu); };
  for (int i = 0; i < slice; ++i) x = (x - cut(x)) * 0x1p7f;
  return cut(x);
})";

constexpr char kScaleOfLine[] =
    R"(// The magnitude that a line was scaled for. Infinite if it is too tiny to scale, or if its samples
// show that the bulk of it lies more than `bits` below its greatest.
__device__ __forceinline__ float line_scale(float greatest, const float (&samples)[16], float bits) {
  if (greatest == 0) return 0;
  const float least = floored(greatest) * exp2f(-bits);
  int covered = 0, lost = 0;
  for (const float sample : samples) {
    covered += fabsf(sample) >= least;
    lost += fabsf(sample) < least && sample != 0;
  }
  return greatest < 0x1p-64f || (covered <= 3 && lost >= 6) ? INFINITY : floored(greatest);
})";

constexpr char kIsUneven[] =
    R"(// False if most samples of a line are near its greatest. A row and a column like that share a
// term that is as large as out_of_range wants their output.
__device__ __forceinline__ bool is_uneven(float greatest, const float (&samples)[16], float k,
                                          float bits) {
  const float least = greatest * sqrtf(sqrtf(k) * exp2f(-bits));
  int large = 0;
  for (const float sample : samples) large += fabsf(sample) >= least;
  return greatest != 0 && !(large > 8 && greatest > 0x1p-50f && greatest < 0x1p50f);
})";

constexpr char kOutOfRange[] =
    R"(// Whether four neighbouring outputs are not finite, or are all so small beside the scales of their
// row and columns that underflow in the operands would show.
__device__ __forceinline__ bool out_of_range(float4 y, float row, float4 cols, float k, float bits) {
  const float size = fmaxf(fmaxf(fabsf(y.x), fabsf(y.y)), fmaxf(fabsf(y.z), fabsf(y.w)));
  const float col = fmaxf(fmaxf(cols.x, cols.y), fmaxf(cols.z, cols.w));
  return !isfinite(y.x + y.y + y.z + y.w) | !(row * col * (sqrtf(k) * exp2f(-bits)) <= size);
})";

void Slice(OperandValues v) {
  const auto cut = [](float value) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0xffffU);
  };
  float x = v[1][0];
  for (int i = 0; i < static_cast<int>(v[2][0]); ++i) x = (x - cut(x)) * 0x1p7f;
  v[0][0] = cut(x);
}

void Join(OperandValues v) {
  v[0][0] = std::fma(std::fma(v[3][0], 0x1p-7f, v[2][0]), 0x1p-7f, v[1][0]);
}

void ScaleOfLine(OperandValues v) {
  const float greatest = v[1][0];
  const float least = Floored(greatest) * std::exp2(-v[2 + kSamples][0]);
  int covered = 0;
  int lost = 0;
  for (const std::span<float> sample : v.subspan(2, kSamples)) {
    covered += std::abs(sample[0]) >= least ? 1 : 0;
    lost += std::abs(sample[0]) < least && sample[0] != 0 ? 1 : 0;
  }
  const bool uncovered = greatest < 0x1p-64f || (covered <= 3 && lost >= 6);
  const float scale = uncovered ? std::numeric_limits<float>::infinity() : Floored(greatest);
  v[0][0] = greatest == 0 ? 0 : scale;
}

void IsUneven(OperandValues v) {
  const float greatest = v[1][0];
  const float least =
      greatest * std::sqrt(std::sqrt(v[2 + kSamples][0]) * std::exp2(-v[3 + kSamples][0]));
  const auto large = std::ranges::count_if(v.subspan(2, kSamples), [&](std::span<float> sample) {
    return std::abs(sample[0]) >= least;
  });
  const bool even = large > kSamples / 2 && greatest > 0x1p-50f && greatest < 0x1p50f;
  v[0][0] = greatest == 0 || even ? 0 : 1;
}

void OutOfRange(OperandValues v) {
  float sum = 0;
  float size = 0;
  float col = 0;
  for (int i = 0; i < 4; ++i) {
    sum += v[1 + i][0];
    size = std::fmax(size, std::abs(v[1 + i][0]));
    col = std::fmax(col, v[6 + i][0]);
  }
  const float least = v[5][0] * col * (std::sqrt(v[10][0]) * std::exp2(-v[11][0]));
  v[0][0] = std::isfinite(sum) && least <= size ? 0 : 1;
}

}  // namespace

std::vector<Instruction> Range() {
  std::string samples = "$2";
  for (int i = 1; i < kSamples; ++i) absl::StrAppend(&samples, ", $", 2 + i);
  return {
      Elementwise({"slice.bf16", 1, 1, Slice, "$0 = bf16_slice($1, $2);", {kSlice}}),
      Elementwise(
          {"join.bf16", 3, 0, Join, "$0 = __fmaf_rn(__fmaf_rn($3, 0x1p-7f, $2), 0x1p-7f, $1);"}),
      Elementwise({"line.scale",
                   1 + kSamples,
                   1,
                   ScaleOfLine,
                   absl::StrCat("$0 = line_scale($1, {", samples, "}, $18);"),
                   {kFloored, kScaleOfLine}}),
      Elementwise({"is.uneven",
                   1 + kSamples,
                   2,
                   IsUneven,
                   absl::StrCat("$0 = is_uneven($1, {", samples, "}, $18, $19);"),
                   {kIsUneven}}),
      Elementwise({"out.of.range",
                   9,
                   2,
                   OutOfRange,
                   "$0 = out_of_range({$1, $2, $3, $4}, $5, {$6, $7, $8, $9}, $10, $11);",
                   {kOutOfRange}}),
  };
}

}  // namespace lora::ir::rows
