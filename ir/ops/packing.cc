#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "ir/numerics/arithmetic.h"
#include "ir/numerics/words.h"
#include "ir/ops/rows.h"

namespace lora::ir::rows {

const char kFloored[] = R"(__device__ __forceinline__ float floored(float greatest) {
  return greatest < 0x1p-60f ? 0x1p-60f : greatest;
})";

namespace {

// A power of two scales exactly. This one leaves fp16 its whole range below the greatest value.
constexpr char kHalfScale[] =
    R"(// The power of two that takes `greatest` into [2^14, 2^15), and its reciprocal.
__device__ __forceinline__ float half_scale(float greatest) {
  return __uint_as_float((268 - (__float_as_uint(floored(greatest)) >> 23)) << 23);
}

__device__ __forceinline__ float half_unit(float greatest) {
  return __uint_as_float(((__float_as_uint(floored(greatest)) >> 23) - 14) << 23);
})";

constexpr char kPackHalves[] =
    R"(__device__ __forceinline__ float pack_halves(float first, float second) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  return __uint_as_float(word);
})";

constexpr char kCut[] = R"(__device__ __forceinline__ float round_truncate(float x) {
  return __uint_as_float(__float_as_uint(x) & ~0x1fffu);
})";

constexpr char kLowPart[] =
    R"(__device__ __forceinline__ float low_part(float x) { return x - round_away(x); })";

constexpr char kPackDigits[] =
    R"(// Each value is three signed bytes. This takes the same one of each.
__device__ __forceinline__ float pack_digits(int digit, float4 x, float greatest) {
  const float scale = 127 * 65536 / floored(greatest);
  const auto bytes = [&](float value) { return __float2int_rn(value * scale) + 0x808080; };
  const unsigned pair = 0x40 + 0x11 * digit;
  return __uint_as_float(0x80808080 ^ __byte_perm(__byte_perm(bytes(x.x), bytes(x.y), pair),
                                                  __byte_perm(bytes(x.z), bytes(x.w), pair), 0x5410));
})";

float HalfScale(float greatest) { return std::ldexp(1.0f, 14 - std::ilogb(Floored(greatest))); }

template <Arithmetic kRounding>
float Rounded(float value) {
  return RoundToTf32(value, kRounding);
}

float LowPart(float value) { return value - Rounded<kTf32Away>(value); }

// A part of each of two neighbours along k. fp16 has TF32's mantissa, so a rounded value fits
// exactly.
template <float (*kPart)(float)>
Instruction PackPair(const char* name, const std::string& part, std::vector<std::string> support) {
  const auto meaning = [](OperandValues v) {
    const float scale = HalfScale(v[3][0]);
    v[0][0] = PackHalves(kPart(v[1][0]) * scale, kPart(v[2][0]) * scale);
  };
  support.insert(support.end(), {kFloored, kHalfScale, kPackHalves});
  return Elementwise(
      {name, 3, 0, meaning,
       "$0 = pack_halves(" + part + "($1) * half_scale($3), " + part + "($2) * half_scale($3));",
       support, kAmpere});
}

void UnscaleHalves(OperandValues v) { v[0][0] = v[1][0] / HalfScale(v[2][0]) / HalfScale(v[3][0]); }

// A digit of each of four neighbours along k.
template <int kDigit>
Instruction PackDigits() {
  const auto meaning = [](OperandValues v) {
    const float scale = 127 * 65536 / Floored(v[5][0]);
    std::array<int, 4> bytes{};
    for (int i = 0; i < 4; ++i) {
      bytes[i] = Digit(static_cast<int>(std::lrint(v[1 + i][0] * scale)), kDigit);
    }
    v[0][0] = PackBytes(bytes);
  };
  return Elementwise({absl::StrCat("pack.i8x6.", kDigit),
                      5,
                      0,
                      meaning,
                      absl::StrCat("$0 = pack_digits(", kDigit, ", {$1, $2, $3, $4}, $5);"),
                      {kFloored, kPackDigits}});
}

// The product's sums count in units of 2^24, and 127 * 65536 is 2032 * 2^12.
void UnscaleDigits(OperandValues v) {
  v[0][0] = v[1][0] * (Floored(v[2][0]) / 2032) * (Floored(v[3][0]) / 2032);
}

}  // namespace

// The last operands are the greatest magnitudes of the element's row of a, or column of b, or both.
std::vector<Instruction> Packing() {
  return {
      PackPair<Rounded<kTf32Even>>("pack.f16.even", "round_even", {kRoundEven}),
      PackPair<Rounded<kTf32Away>>("pack.f16.away", "round_away", {kRoundAway}),
      PackPair<Rounded<kTf32Truncate>>("pack.f16.truncate", "round_truncate", {kCut}),
      PackPair<Rounded<kTf32Away>>("pack.f16x3.high", "round_away", {kRoundAway}),
      PackPair<LowPart>("pack.f16x3.low", "low_part", {kRoundAway, kLowPart}),
      Elementwise({"unscale.f16",
                   3,
                   0,
                   UnscaleHalves,
                   "$0 = __fmul_rn($1 * half_unit($2), half_unit($3));",
                   {kFloored, kHalfScale}}),
      PackDigits<0>(),
      PackDigits<1>(),
      PackDigits<2>(),
      Elementwise({"unscale.i8",
                   3,
                   0,
                   UnscaleDigits,
                   "$0 = __fmul_rn($1 * (floored($2) / 2032), floored($3) / 2032);",
                   {kFloored}}),
  };
}

}  // namespace lora::ir::rows
