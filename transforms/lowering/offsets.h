// The width of offsets into global memory. 32 bits are the faster, and 64 serve the matrices that
// have too many elements for those.

#ifndef TRANSFORMS_LOWERING_OFFSETS_H_
#define TRANSFORMS_LOWERING_OFFSETS_H_

#include "ir/program.h"

namespace lora::transforms {

// Adds the assumptions under which 32 bits hold the offsets of `kernel`, and the grid its blocks.
void AssumeOffsetsFit(ir::Program& program, const ir::Step& kernel);

// The twin of a lowered program for just the sizes at which its offsets do not fit.
//
//   assume m * k <= 2^30;  W[row * k + col]  =>  assume (m * k <= 2^30) == 0;  W[mul64(row, k) +
//   col]
//
// Bit-preserving.
ir::Program WidenOffsets(ir::Program lowered);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_OFFSETS_H_
