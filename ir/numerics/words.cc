#include "ir/numerics/words.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace lora::ir {
namespace {

constexpr int kLeastHalfExponent = -14;
constexpr int kHalfMantissaBits = 10;

uint32_t HalfBits(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::abs(value) >= 65520) return sign | 0x7c00;
  const int exponent = std::max(std::ilogb(value), kLeastHalfExponent);
  // The leading bit counts into the exponent's field, and so does a carry out of the mantissa.
  const auto mantissa = static_cast<uint32_t>(
      std::nearbyint(std::ldexp(std::abs(value), kHalfMantissaBits - exponent)));
  return sign | (((exponent - kLeastHalfExponent) << kHalfMantissaBits) + mantissa);
}

}  // namespace

float PackHalves(float first, float second) {
  return std::bit_cast<float>(HalfBits(first) | HalfBits(second) << 16);
}

float UnpackHalf(float word, int half) {
  const uint32_t bits = std::bit_cast<uint32_t>(word) >> (16 * half);
  const int field = static_cast<int>(bits >> kHalfMantissaBits & 31);
  if (field == 31) return NAN;
  const auto mantissa = static_cast<float>((bits & 0x3ff) + (field == 0 ? 0 : 0x400));
  const float magnitude =
      std::ldexp(mantissa, std::max(field, 1) - 1 + kLeastHalfExponent - kHalfMantissaBits);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

int UnpackByte(float word, int byte) {
  return static_cast<int>((std::bit_cast<uint32_t>(word) >> (8 * byte) & 0xff) ^ 0x80) - 0x80;
}

}  // namespace lora::ir
