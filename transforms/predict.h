// Skips a fast path where the operands are so large that it would leave nearly every cell in doubt.
//
//   split; fast; step only where doubt
//     =>  top      the greatest magnitude of all in each operand
//         predict  hopeful = whether random operands of that size would pass;  doubt = not hopeful
//         split and fast only where hopeful;  step only where doubt
//
// Approximating, though it only trades approximations for the reference's bits.

#ifndef TRANSFORMS_PREDICT_H_
#define TRANSFORMS_PREDICT_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// `step` is the exact step of split_precision.
absl::StatusOr<ir::Program> Predict(ir::Program program, const std::string& step);

Pass PredictPass();

}  // namespace lora::transforms

#endif  // TRANSFORMS_PREDICT_H_
