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

float HalfValue(uint32_t bits) {
  const int field = static_cast<int>(bits >> kHalfMantissaBits & 31);
  if (field == 31) return NAN;
  const auto mantissa = static_cast<float>((bits & 0x3ff) + (field == 0 ? 0 : 0x400));
  const float magnitude =
      std::ldexp(mantissa, std::max(field, 1) - 1 + kLeastHalfExponent - kHalfMantissaBits);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

float PackHalves(float first, float second) {
  return std::bit_cast<float>(HalfBits(first) | HalfBits(second) << 16);
}

float Unpack(Factor factor, float word, int index) {
  const uint32_t bits = std::bit_cast<uint32_t>(word) >> (32 / PerWord(factor) * index);
  if (factor == Factor::kF16) return HalfValue(bits);
  if (factor == Factor::kBf16) return std::bit_cast<float>(bits << 16);
  return factor == Factor::kS8 ? static_cast<int8_t>(bits) : word;
}

}  // namespace lora::ir
