// What each thread does of a map. An access that a view's limit may cut off gets a guard.
//
//   copy r <- A[bm * 64 +: 64 < m, ...]
//     =>  for i, j unrolled { if row < m { load r[i, j], A[row, col] } else { zero r[i, j] } }

#ifndef TRANSFORMS_LOWERING_MAPS_H_
#define TRANSFORMS_LOWERING_MAPS_H_

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::transforms {

// Declares in `kernel` the registers that it needs.
absl::StatusOr<ir::Block> ExpandMap(const ir::Program& program, ir::Step& kernel,
                                    const ir::Map& map);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_MAPS_H_
