// Copies the operands of a step's first GEMM to scratch whose rows are whole cache lines, and
// rounds them on the way if the order does. The GEMM then loads vectors at any size, and from
// any chain's start if `a` is stored along m, and has nothing left to round.
//
//   step { matmul acc = W X; ... }
//     =>  step { Wp = tf32(W) }  step { Xp = tf32(X) }  step { matmul acc = Wp Xp; ... }
//
// Behind a fast path, the copies are made only if some cell is flagged, or for a repair marked.
//
// Bit-preserving, assuming the arithmetic that it rounds for.

#ifndef TRANSFORMS_MEMORY_PACK_OPERANDS_H_
#define TRANSFORMS_MEMORY_PACK_OPERANDS_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/order.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

inline constexpr int kUnpacked = -1;  // For an a that is read where it lies.

// `a_along` and `b_along` are the dimensions that become contiguous: ir::kRows or ir::kCols.
absl::StatusOr<ir::Program> PackOperands(ir::Program program, const std::string& step, int a_along,
                                         int b_along, ir::Arithmetic rounding);

struct PackOperandsArgs {
  Default<ir::kRows> a_along;
  Default<ir::kFma> rounding;  // Whose operands are not rounded.
  Default<ir::kCols> b_along;
};
extern const PassOf<PackOperandsArgs> kPackOperandsPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_PACK_OPERANDS_H_
