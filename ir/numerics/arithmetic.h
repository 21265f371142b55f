// The GPU's arithmetic, on a CPU.

#ifndef IR_NUMERICS_ARITHMETIC_H_
#define IR_NUMERICS_ARITHMETIC_H_

#include <span>

#include "ir/element.h"
#include "ir/order.h"

namespace lora::ir {

inline constexpr int kTensorCoreDepth = 8;

// `value` with a 10-bit mantissa. `arithmetic` is one of the TF32 kinds.
float RoundToTf32(float value, Arithmetic arithmetic);

// How a generation of tensor cores adds. It takes the sum and a block of exact products, aligns
// them to the greatest exponent, and truncates each, and then their total.
struct TensorCores {
  int block_words = 8;  // Of each operand. An MMA has eight, and takes the lower ones first.
  int kept_bits = 25;   // Below that exponent.
};
inline constexpr TensorCores kAmpereCores = {4, 24};  // Ada's too.
inline constexpr TensorCores kHopperCores = {};       // Blackwell's too.

// What one MMA does to one sum: sum + a . b. TF32 operands are cut. A sum of integers is an int32,
// whose bits the float holds.
float MmaStep(TensorCores cores, Factor factor, float sum, std::span<const float> a,
              std::span<const float> b);

// The greater magnitude. NaN is the greatest.
float MaxMagnitude(float a, float b);

float BitwiseOr(float a, float b);

// What computes a GEMM, and what its operands are, where its arithmetic is a tensor core's.
struct Multiplier {
  TensorCores cores;
  Factor factor = Factor::kTf32;
};

// Continues one chain over a . b. If it has blocks, `sum` is that of the first.
float ContinueChain(float sum, std::span<const float> a, std::span<const float> b,
                    Arithmetic arithmetic, Multiplier multiplier = {});

// a . b in `order`, whose last bound is their length. An unknown order counts as one FMA chain.
float Dot(std::span<const float> a, std::span<const float> b, const Order& order,
          Multiplier multiplier = {});

}  // namespace lora::ir

#endif  // IR_NUMERICS_ARITHMETIC_H_
