// Chooses the warps of a repair for tensor cores. Each takes one panel of the block's tile, and has
// registers only for the rows that are marked in it.
//
//   register acc[256, 64]
//     =>  register acc[{4:1 listed, 64:8, 1:8 warp}, {8:1, 8:1 warp}]
//
// tensor_cores then chooses the lanes. An MMA takes 16 listed rows, and so repairs at least as many
// outputs.
//
// Bit-preserving.

#ifndef TRANSFORMS_TILING_DEAL_PANELS_H_
#define TRANSFORMS_TILING_DEAL_PANELS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> DealPanels(ir::Program program, const std::string& step);

extern const PassOf<> kDealPanelsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_DEAL_PANELS_H_
