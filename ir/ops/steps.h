// What tensor cores do to one sum, given a row of a and a column of b as packed words.

#ifndef IR_OPS_STEPS_H_
#define IR_OPS_STEPS_H_

#include <array>
#include <span>

namespace lora::ir::rows {

using Words = std::span<const float>;
using Step = void (*)(Words a, Words b, float& sum, float& energy);

// Chains of tensor-core steps over any number of words.
float Tf32Products(float sum, Words a, Words b);
float F16Products(float sum, Words a, Words b);
float F16x3Products(float sum, Words a, Words b);  // Eight high words, then eight low ones.

// Of one line, which has eight words of each digit. They weigh 2^16, 2^24 and 2^32.
std::array<int, 3> DigitProducts(Words a, Words b);
float JoinDigitProducts(const std::array<int, 3>& by_weight);  // In units of 2^24.

void Promote(float partial, float& sum, float& energy);

void StepTf32(Words a, Words b, float& sum, float& energy);  // Leaves the energy alone.
void StepF16(Words a, Words b, float& sum, float& energy);
void StepF16x3(Words a, Words b, float& sum, float& energy);
void StepTf32x3(Words a, Words b, float& sum, float& energy);
void StepI8x6(Words a, Words b, float& sum, float& energy);

}  // namespace lora::ir::rows

#endif  // IR_OPS_STEPS_H_
