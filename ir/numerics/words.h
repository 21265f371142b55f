// Packed operands are 32-bit words. They travel in float buffers, whose copies keep every bit.

#ifndef IR_NUMERICS_WORDS_H_
#define IR_NUMERICS_WORDS_H_

#include "ir/element.h"

namespace lora::ir {

// Two fp16 values, rounded to nearest even.
float PackHalves(float first, float second);

// One of a word's values, counted from its low bits.
float Unpack(Factor factor, float word, int index);

}  // namespace lora::ir

#endif  // IR_NUMERICS_WORDS_H_
