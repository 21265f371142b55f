// Skips the packing of a fast path too, where its forecast skips the GEMM.
//
//   survey; split; forecast; fast only where enabled; step only where flagged
//     =>  survey; forecast; split and fast only where enabled; step only where flagged
//
// The packing then waits for the forecast, and so for the operands of the step's other GEMMs.

#ifndef TRANSFORMS_PRECISION_PREDICT_H_
#define TRANSFORMS_PRECISION_PREDICT_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// `step` is the exact step of split_precision.
absl::StatusOr<ir::Program> Predict(ir::Program program, const std::string& step);

extern const PassOf<> kPredictPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_PREDICT_H_
