// Computes a tensor-core GEMM by Hopper's `wgmma`: four warps multiply 64 rows of a by all of b,
// straight from shared memory. The tiles get the swizzled layout that the instruction reads.
//
//   shared sa, sb;  matmul acc += sa sb using mma
//     =>  shared sa swizzled, sb swizzled;  matmul acc += sa sb using wgmma;  await acc
//
// Operands that have yet to be rounded to nearest even are, as they are copied. It needs specialise
// to fill its tiles, and stage_registers only if a is words that lie along m or have yet to be
// rounded. Later GEMMs that share those tiles follow the first.
//
// Bit-preserving.

#ifndef TRANSFORMS_TILING_WARP_GROUPS_H_
#define TRANSFORMS_TILING_WARP_GROUPS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {

// The widest `wgmma` whose sums a thread has the registers for.
int MostGroupColumns(const GemmTraits& traits);

absl::StatusOr<ir::Program> UseWarpGroups(ir::Program program, const std::string& step,
                                          const ir::Target& target);

extern const PassOf<> kWarpGroupsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_WARP_GROUPS_H_
