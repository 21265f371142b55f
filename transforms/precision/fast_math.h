// Has a 16-bit result's formula use the GPU's approximate instructions. An exact division branches
// for each element, and so keeps the few warps of a GEMM's epilogue waiting on one at a time.
//
//   map Y = exp(x) / 6  =>  map Y = { let root = ex2.approx(x * 0.7213); root * root * 0.1667 }
//
// Approximating. Each of `/`, `exp`, `expm1` and `log1p` stays within 2^-15 of its value over the
// normal range, which is a sixteenth of what rounding to fp16 may cost. A quotient that is compared
// or converted stays exact, unless it is a sigmoid.

#ifndef TRANSFORMS_PRECISION_FAST_MATH_H_
#define TRANSFORMS_PRECISION_FAST_MATH_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> UseFastMath(ir::Program program, const std::string& step);

extern const PassOf<> kFastMathPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_FAST_MATH_H_
