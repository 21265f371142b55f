// Packed operands are 32-bit words. They travel in float buffers, whose copies keep every bit.

#ifndef IR_WORDS_H_
#define IR_WORDS_H_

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

// The greatest magnitude in a row or column, raised so that its reciprocal is far from overflowing.
float Floored(float greatest);

}  // namespace lora::ir

#endif  // IR_WORDS_H_
