// Computes a step's first product on tensor cores from narrower parts of its operands, and leaves
// to the step as it was only the outputs that this may get wrong.
//
//   step { matmul acc = W X; ...; Y = ... }
//     =>  scan     the greatest magnitude of each row of W and column of X
//         predict  hopeful = whether operands of that size could pass;  doubt = not hopeful
//         pack     only where hopeful: W and X, scaled and split
//         fast     only where hopeful: the step on packed operands;  doubt |= too near the
//         tolerance step     only where doubt
//
// All of that is decided on the device, and doubt is kept for cells of 256 x 256 outputs.
//
// Approximating: docs/accuracy.md says what the estimate of the error assumes.

#ifndef TRANSFORMS_SPLIT_PRECISION_H_
#define TRANSFORMS_SPLIT_PRECISION_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/order.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

enum class SplitForm {
  kF16x3,   // Two fp16 parts, three products.
  kI8x6,    // Three int8 digits, six products.
  kTf32x3,  // Two TF32 parts, three products.
  kF16,     // For a reference that rounds to TF32: one fp16 product of the same operands.
};

struct SplitOptions {
  SplitForm form = SplitForm::kF16x3;
  ir::Arithmetic rounding = ir::kTf32Even;  // The reference's, for kF16.
  int interval = 32;  // The terms after which a sum is promoted to fp32 and its size noted.
  int rtol = 0;       // In billionths.
  int atol = 0;
};

absl::StatusOr<ir::Program> SplitPrecision(ir::Program program, const std::string& step,
                                           const SplitOptions& options, const ir::Target& target);

Pass SplitPrecisionPass();

}  // namespace lora::transforms

#endif  // TRANSFORMS_SPLIT_PRECISION_H_
