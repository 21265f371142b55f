// Spells out a GEMM's order: a loop over chains whose bounds are given at run time.
//
//   matmul acc = a b
//     =>  for chain { zero acc; matmul acc += a[:, start..end] b[start..end];
//                     if not first { acc = total + acc };  if not last { total = 0 + acc } }
//
// `total` is the space where finished chains wait. With `seams` a chain runs in two parts; without,
// the order is assumed to have none.
//
// Bit-preserving.

#ifndef TRANSFORMS_TILING_SPLIT_CHAINS_H_
#define TRANSFORMS_TILING_SPLIT_CHAINS_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> SplitChains(ir::Program program, const Place& place, ir::Space total,
                                        bool seams);

// The statements that sum one chain of the site's GEMM from zero.
absl::StatusOr<ir::Block> SumChain(ir::Program& program, const Site& site, const ir::Expr& chain,
                                   bool seams);

struct SplitChainsArgs {
  Default<ir::Space::kGlobal> total;
  Default<false> seams;
};
extern const PassOf<SplitChainsArgs> kSplitChainsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_SPLIT_CHAINS_H_
