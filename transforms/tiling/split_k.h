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

struct SplitKArgs {
  Default<false> seams;
};
extern const PassOf<SplitKArgs> kSplitKPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_SPLIT_K_H_
