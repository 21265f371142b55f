// Moves each run of a GEMM's order, from one chain's start or seam to the next, to a whole line
// of its packed operands, and fills the run's last line with zeros. No tile then starts in the
// middle of a vector or holds another run's terms, so TMA can move it.
//
//   pack { Wp <- W };  for run { matmul acc += Wp[:, start..end] ... }
//     =>  pack { for run { Wp[:, place..] <- W[:, start..end] } };
//         for run { matmul acc += Wp[:, place..place + lines] ... }
//
// Bit-preserving: the zeros come where tile_reduction would put them.

#ifndef TRANSFORMS_TILING_ALIGN_RUNS_H_
#define TRANSFORMS_TILING_ALIGN_RUNS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> AlignRuns(ir::Program program, const std::string& step);

extern const PassOf<> kAlignRunsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_ALIGN_RUNS_H_
