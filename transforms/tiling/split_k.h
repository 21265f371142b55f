// Gives each chain of a GEMM's order its own blocks, for a GEMM with too few tiles to fill the GPU.
// A second step adds the chains from left to right.
//
//   for bm blocks { matmul acc = a b; copy c <- acc }
//     =>  for chain, bm blocks { zero acc; matmul acc += a[:, start..end] b[start..end];
//                                copy slices[chain] <- acc }
//         step sum { c = slices[0] + slices[1] + ... }
//
// `seams` is as for split_chains.
//
// Bit-preserving.

#ifndef TRANSFORMS_TILING_SPLIT_K_H_
#define TRANSFORMS_TILING_SPLIT_K_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> SplitK(ir::Program program, const std::string& step, bool seams);

// The parts of that, for other ways to cut k. Slices lie one below the other in their buffer.

// Has the kernel's grid run `count` times, and names each run `kSliceVariable`. Its last statement,
// which stores a tile of a result of so many `rows`, then stores to that slice of `slices`.
void GiveSlicesTheirBlocks(ir::Step& kernel, const ir::Expr& count, const ir::Buffer& slices,
                           const ir::Expr& rows);
inline constexpr char kSliceVariable[] = "chain";

// Sets `total` to the sum of up to `most` slices, from the first on.
ir::Block AddSlices(const ir::View& total, const ir::Buffer& slices, int most);

struct SplitKArgs {
  Default<false> seams;
};
extern const PassOf<SplitKArgs> kSplitKPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_SPLIT_K_H_
