#include "ir/numerics/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace lora::ir {

constexpr uint32_t kDropped = 0x1fff;  // The bits of a float that TF32 lacks.
constexpr int kBias = 127;

// As the hardware reads it from the field: a subnormal has its format's least.
int ExponentOf(float value, int least = 1 - kBias) {
  return std::max(static_cast<int>(std::bit_cast<uint32_t>(value) >> 23 & 0xff) - kBias, least);
}

float AddBlock(int kept_bits, Factor factor, float sum, std::span<const float> a,
               std::span<const float> b) {
  const auto cut = [](float x) {
    return std::isnan(x) ? x : std::bit_cast<float>(std::bit_cast<uint32_t>(x) & ~kDropped);
  };
  const int least = factor == Factor::kF16 ? -14 : 1 - kBias;
  constexpr int kNone = -4 * kBias;
  std::array<double, 2 * kMmaWords + 1> terms{sum};
  double exact = sum;
  int greatest = sum == 0 ? kNone : ExponentOf(sum);
  for (size_t k = 0; k < a.size(); ++k) {
    terms[k + 1] = double{cut(a[k])} * cut(b[k]);
    exact += terms[k + 1];
    // A product is not normalised.
    if (terms[k + 1] != 0)
      greatest = std::max(greatest, ExponentOf(a[k], least) + ExponentOf(b[k], least));
  }
  if (!std::isfinite(exact) || greatest == kNone) return static_cast<float>(exact);

  // The interpreter spends most of its time here, so this needs no ldexp or trunc.
  const auto per_unit =
      std::bit_cast<double>(static_cast<uint64_t>(1023 + kept_bits - greatest) << 52);
  int64_t units = 0;
  for (const double term : terms) units += static_cast<int64_t>(term * per_unit);
  const double total = static_cast<double>(units) / per_unit;
  const auto nearest = static_cast<float>(total);
  const bool rounded_up = std::isfinite(nearest) && std::abs(nearest) > std::abs(total);
  return rounded_up ? std::nextafter(nearest, 0.0f) : nearest;
}

float RoundToTf32(float value, Arithmetic arithmetic) {
  if (!std::isfinite(value)) return value;
  uint32_t bits = std::bit_cast<uint32_t>(value);
  if (arithmetic == kTf32Even) bits += kDropped / 2 + (bits / (kDropped + 1) % 2);
  if (arithmetic == kTf32Away) bits += kDropped / 2 + 1;
  return std::bit_cast<float>(bits & ~kDropped);
}

float MmaStep(TensorCores cores, Factor factor, float sum, std::span<const float> a,
              std::span<const float> b) {
  if (factor == Factor::kS8) {
    auto total = std::bit_cast<uint32_t>(sum);
    for (size_t k = 0; k < a.size(); ++k) total += static_cast<uint32_t>(std::lrint(a[k] * b[k]));
    return std::bit_cast<float>(total);
  }
  const size_t block = cores.block_words * PerWord(factor);
  for (size_t start = 0; start < a.size(); start += block) {
    const size_t terms = std::min(block, a.size() - start);
    sum = AddBlock(cores.kept_bits, factor, sum, a.subspan(start, terms), b.subspan(start, terms));
  }
  return sum;
}

float BitwiseOr(float a, float b) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(a) | std::bit_cast<uint32_t>(b));
}

float MaxMagnitude(float a, float b) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(std::abs(value)); };
  return std::bit_cast<float>(std::max(bits(a), bits(b)));
}

float ContinueChain(float sum, std::span<const float> a, std::span<const float> b,
                    Arithmetic arithmetic, Multiplier multiplier) {
  if (arithmetic == kFma || arithmetic == kUnknownArithmetic) {
    for (size_t k = 0; k < a.size(); ++k) sum = std::fma(a[k], b[k], sum);
    return sum;
  }
  if (arithmetic == kBlockedFma) {
    for (size_t start = 0; start < a.size(); start += kFmaBlock) {
      const size_t terms = std::min<size_t>(kFmaBlock, a.size() - start);
      const auto block = [&](float from) {
        return ContinueChain(from, a.subspan(start, terms), b.subspan(start, terms), kFma);
      };
      sum = start == 0 ? block(sum) : sum + block(0);
    }
    return sum;
  }
  if (arithmetic == k16Bit) return MmaStep(multiplier.cores, multiplier.factor, sum, a, b);
  for (size_t start = 0; start < a.size(); start += kTensorCoreDepth) {
    std::array<float, kTensorCoreDepth> rounded_a{};
    std::array<float, kTensorCoreDepth> rounded_b{};
    for (size_t k = 0; k < kTensorCoreDepth && start + k < a.size(); ++k) {
      rounded_a[k] = RoundToTf32(a[start + k], arithmetic);
      rounded_b[k] = RoundToTf32(b[start + k], arithmetic);
    }
    sum = MmaStep(multiplier.cores, Factor::kTf32, sum, rounded_a, rounded_b);
  }
  return sum;
}

float Dot(std::span<const float> a, std::span<const float> b, const Order& order,
          Multiplier multiplier) {
  const auto arithmetic = static_cast<Arithmetic>(order.arithmetic);
  if (arithmetic == kUnknownArithmetic) return ContinueChain(0, a, b, kFma);
  float total = 0;
  for (int chain = 0; chain < order.chains; ++chain) {
    float sum = 0;
    for (const int run : {2 * chain, 2 * chain + 1}) {
      const int start = order.bounds[run];
      const int length = order.bounds[run + 1] - start;
      sum = ContinueChain(sum, a.subspan(start, length), b.subspan(start, length), arithmetic,
                          multiplier);
    }
    total = order.chains == 1 ? sum : total + sum;
  }
  return total;
}

}  // namespace lora::ir
