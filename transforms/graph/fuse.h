// Moves a step into the one that maps over its result, so that the result stays in registers.
// Fusing both GEMMs into their sum makes the low-rank term an epilogue, and writes Y once.
//
//   step main { matmul WX = W, X }  step sum { map Y = WX + AT }
//     =>  step main { matmul acc = W, X; map Y = acc + AT }
//
// A result that a map computes needs no registers, since its formula is substituted.
//
//   step main { ...; map H = acc + bias }  step relu { map Y = max(H, 0) }
//     =>  step main { ...; map Y = max(acc + bias, 0) }
//
// Bit-preserving, but that a result of 16 bits is no longer rounded on the way. The fused step is
// named after its first GEMM.

#ifndef TRANSFORMS_GRAPH_FUSE_H_
#define TRANSFORMS_GRAPH_FUSE_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Fuse(ir::Program program, const std::string& step);

extern const PassOf<> kFusePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_FUSE_H_
