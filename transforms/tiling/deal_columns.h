// Chooses the threads of a compacted kernel. Each takes one column of the block's tile, and has
// registers only for the rows that are marked in it.
//
//   register acc[256, 64]
//     =>  register acc[{8:1 listed, 2:1, 16:2}, {32:1 lane, 2:1 warp}]
//
// A thread's outputs share their column of b, so each FMA needs just one new word, of a. It works
// on `together` of them at once, to hide the wait for each FMA's result. Which column a thread
// takes is decided at run time, so that lists of like length share a warp.
//
// Bit-preserving, for a reference that uses FMAs.

#ifndef TRANSFORMS_TILING_DEAL_COLUMNS_H_
#define TRANSFORMS_TILING_DEAL_COLUMNS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> DealColumns(ir::Program program, const std::string& step, int together);

struct DealColumnsArgs {
  Default<2> together;
};
extern const PassOf<DealColumnsArgs> kDealColumnsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_DEAL_COLUMNS_H_
