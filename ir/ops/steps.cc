#include "ir/ops/steps.h"

#include <cmath>

#include "ir/numerics/arithmetic.h"
#include "ir/numerics/words.h"

namespace lora::ir::rows {

float Tf32Products(float sum, Words a, Words b) {
  for (size_t k = 0; k < a.size(); k += kTensorCoreDepth) {
    sum = TensorCoreStep(sum, a.subspan(k, kTensorCoreDepth), b.subspan(k, kTensorCoreDepth));
  }
  return sum;
}

float F16Products(float sum, Words a, Words b) {
  for (size_t start = 0; start < a.size(); start += kTensorCoreDepth) {
    std::array<float, 2 * kTensorCoreDepth> x{};
    auto y = x;
    for (int k = 0; k < std::ssize(x); ++k) {
      x[k] = UnpackHalf(a[start + k / 2], k % 2);
      y[k] = UnpackHalf(b[start + k / 2], k % 2);
    }
    sum = TensorCoreStep(sum, x, y);
  }
  return sum;
}

float F16x3Products(float sum, Words a, Words b) {
  for (size_t high = 0; high < a.size(); high += 2 * kTensorCoreDepth) {
    const size_t low = high + kTensorCoreDepth;
    for (const auto [i, j] : {std::array{low, high}, {high, low}, {high, high}}) {
      sum = F16Products(sum, a.subspan(i, kTensorCoreDepth), b.subspan(j, kTensorCoreDepth));
    }
  }
  return sum;
}

std::array<int, 3> DigitProducts(Words a, Words b) {
  std::array<int, 3> by_weight{};
  for (int k = 0; k < 4 * kTensorCoreDepth; ++k) {
    const auto digit = [&](Words line, int plane) {
      return UnpackByte(line[plane * kTensorCoreDepth + k / 4], k % 4);
    };
    for (int i = 0; i < 3; ++i) {
      for (int j = 2 - i; j < 3; ++j) by_weight[i + j - 2] += digit(a, i) * digit(b, j);
    }
  }
  return by_weight;
}

float JoinDigitProducts(const std::array<int, 3>& by_weight) {
  return static_cast<float>(by_weight[2] * 256 + by_weight[1] + ((by_weight[0] + 128) >> 8));
}

void Promote(float partial, float& sum, float& energy) {
  sum += partial;
  energy = std::fma(sum, sum, energy);
}

void StepTf32(Words a, Words b, float& sum, float& /*energy*/) { sum = Tf32Products(sum, a, b); }

void StepF16(Words a, Words b, float& sum, float& energy) {
  sum = F16Products(sum, a, b);
  energy = std::fma(sum, sum, energy);
}

void StepF16x3(Words a, Words b, float& sum, float& energy) {
  Promote(F16x3Products(0, a, b), sum, energy);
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
  Promote(JoinDigitProducts(DigitProducts(a, b)), sum, energy);
}

}  // namespace lora::ir::rows
