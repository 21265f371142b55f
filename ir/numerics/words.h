// Packed operands are 32-bit words. They travel in float buffers, whose copies keep every bit.

#ifndef IR_NUMERICS_WORDS_H_
#define IR_NUMERICS_WORDS_H_

#include <array>

namespace lora::ir {

// Two fp16 values, rounded to nearest even. Their magnitudes must be below 65520.
float PackHalves(float first, float second);
float UnpackHalf(float word, int half);

// One of three signed bytes, least significant first. |value| must be at most 127 * 65536 + 32639.
int Digit(int value, int digit);

// Four signed bytes.
float PackBytes(const std::array<int, 4>& bytes);
int UnpackByte(float word, int byte);

// What the estimate of an error knows of a line: its norm, and the factor by which its repeated
// magnitudes widen rounding errors. Each has 16 bits, and the word reads as a bound on the norm.
float Profile(float norm, float inflation);
float InflationOf(float profile);

// The inflation of a line that is not noise at all.
inline constexpr float kNotNoise = 0x1p20f;

// The greatest magnitude in a row or column, raised so that its reciprocal is far from overflowing.
float Floored(float greatest);

}  // namespace lora::ir

#endif  // IR_NUMERICS_WORDS_H_
