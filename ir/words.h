// Packed operands are 32-bit words. They travel in float buffers, whose copies keep every bit.

#ifndef IR_WORDS_H_
#define IR_WORDS_H_

namespace lora::ir {

// Two fp16 values, rounded to nearest even. Their magnitudes must be below 65520.
float PackHalves(float first, float second);
float UnpackHalf(float word, int half);

// Three signed bytes, least significant first. |value| must be at most 127 * 65536 + 32639.
float PackDigits(int value);
int UnpackDigit(float word, int digit);

// The greatest magnitude in a row or column, raised so that its reciprocal is far from overflowing.
float Floored(float greatest);

}  // namespace lora::ir

#endif  // IR_WORDS_H_
