// Lowers the parts of reductions that go across the lanes of a warp.

#ifndef TRANSFORMS_LOWERING_REDUCE_H_
#define TRANSFORMS_LOWERING_REDUCE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::transforms {

// Where the elements of a cell lie, along one dimension of a distributed tile.
struct CellHolders {
  // `cell` neighbours, from a multiple of that on.
  CellHolders(const ir::Layout& threads, int dim, int64_t cell);

  int64_t slots = 1;  // Of each thread that has any.
  // For each bit of a coordinate, from the most significant down: that of the lane's number which
  // holds it, or 0 if a slot's does.
  std::vector<int> bits;
  ir::Expr is_first_lane = 1;
  bool in_one_warp = true;
};

// Folds the slots from `first` on, of all the lanes, by halving along each of `bits` in turn. Every
// lane ends with the result in `first`.
ir::Block Butterfly(ir::Step& kernel, ir::Combiner combiner, const ir::Operand& first,
                    const std::vector<int>& bits);

// A warp takes a line, or several neighbours if those are what is contiguous.
//
//   reduce add total[bm * 4 +: 4, 0 +: n] = exp(X[...])
//     =>  for round { partial = partial + the sum of eight exp(X[bm * 4 + warp, ... + lane]) }
//         five times: partial = partial + shuffle(partial)
//         if lane == 0 { total[bm * 4 + warp] = partial }
absl::StatusOr<ir::Block> ExpandAxisReduction(const ir::Program& program, ir::Step& kernel,
                                              const ir::Map& map, int axis);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_REDUCE_H_
