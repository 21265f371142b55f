// Computes a step's result as its transpose, so that each GEMM's operands change places. A `wgmma`
// wants its b along k, as a row-major a is, and can take its a through registers however that lies.
// So two row-major operands then need no packing, and fuse_pack can serve a split GEMM's b.
//
//   matmul acc = W, X; map Y = acc + AT   =>   matmul acc = X', W'; map Y' = acc + AT'
//
// Bit-preserving: each output keeps its terms and their order.

#ifndef TRANSFORMS_GRAPH_TRANSPOSE_H_
#define TRANSFORMS_GRAPH_TRANSPOSE_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Transpose(ir::Program program, const std::string& step);

extern const PassOf<> kTransposePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_TRANSPOSE_H_
