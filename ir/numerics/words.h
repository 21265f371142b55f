// Packed operands are 32-bit words. They travel in float buffers, whose copies keep every bit.

#ifndef IR_NUMERICS_WORDS_H_
#define IR_NUMERICS_WORDS_H_

namespace lora::ir {

// Two fp16 values, rounded to nearest even.
float PackHalves(float first, float second);
float UnpackHalf(float word, int half);

// One of four signed bytes.
int UnpackByte(float word, int byte);

}  // namespace lora::ir

#endif  // IR_NUMERICS_WORDS_H_
