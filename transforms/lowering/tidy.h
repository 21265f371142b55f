// Simplifies an expanded kernel's indices, drops the loops and conditions that decide nothing, and
// names the part of each index that stays the same while a thread runs.
//
//   W[(bm * 128 + warp * 4 + lane / 8 + i * 16) * k + ...]
//     =>  let W_row = bm * 128 + warp * 4 + lane / 8;  ...  W[(W_row + i * 16) * k + ...]

#ifndef TRANSFORMS_LOWERING_TIDY_H_
#define TRANSFORMS_LOWERING_TIDY_H_

#include "ir/program.h"

namespace lora::transforms {

ir::Step TidyIndices(const ir::Program& program, ir::Step kernel);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_TIDY_H_
