// Lowers a reduction along an axis. A warp takes a line, so the order is the same in every call.
//
//   reduce add total[bm * 4 +: 4, 0 +: n] = exp(X[...])
//     =>  for round { partial = partial + exp(X[bm * 4 + warp, round * 32 + lane]) }
//         five times: partial = partial + shuffle(partial)
//         if lane == 0 { total[bm * 4 + warp] = partial }

#ifndef TRANSFORMS_LOWERING_REDUCE_H_
#define TRANSFORMS_LOWERING_REDUCE_H_

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::transforms {

absl::StatusOr<ir::Block> ExpandAxisReduction(const ir::Program& program, ir::Step& kernel,
                                              const ir::Map& map, int axis);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_REDUCE_H_
