// The GPU's arithmetic, on a CPU.

#ifndef IR_NUMERICS_ARITHMETIC_H_
#define IR_NUMERICS_ARITHMETIC_H_

#include <span>

#include "ir/element.h"
#include "ir/order.h"

namespace lora::ir {

inline constexpr int kTensorCoreDepth = 8;
inline constexpr int k16BitDepth = 16;

// `value` with a 10-bit mantissa. `arithmetic` is one of the TF32 kinds.
float RoundToTf32(float value, Arithmetic arithmetic);

// sum + a . b, for at most twice kTensorCoreDepth terms, which are cut to TF32. This is a model:
// terms are aligned to the largest and truncated, so grouping matters as it does on a GPU, but the
// last bit may differ from any real one's.
float TensorCoreStep(float sum, std::span<const float> a, std::span<const float> b);

// What one MMA does to one sum. That of integers is an int32, whose bits the float holds.
float MmaStep(Factor factor, float sum, std::span<const float> a, std::span<const float> b);

// The greater magnitude. NaN is the greatest.
float MaxMagnitude(float a, float b);

// Continues one chain over a . b.
float ContinueChain(float sum, std::span<const float> a, std::span<const float> b,
                    Arithmetic arithmetic);

// a . b in `order`, whose last bound is their length. An unknown order counts as one FMA chain.
float Dot(std::span<const float> a, std::span<const float> b, const Order& order);

}  // namespace lora::ir

#endif  // IR_NUMERICS_ARITHMETIC_H_
