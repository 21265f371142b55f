// The ways of splitting fp32 operands into parts that tensor cores take. Each says how its parts
// are packed, which are multiplied, and how their products join the sum.

#ifndef TRANSFORMS_PRECISION_SPLIT_FORMS_H_
#define TRANSFORMS_PRECISION_SPLIT_FORMS_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/order.h"
#include "ir/scalar.h"
#include "transforms/precision/error_model.h"

namespace lora::transforms {

enum class SplitForm {
  kF16x3,     // Two fp16 parts, three products.
  kI8x6,      // Three int8 digits, six products.
  kTf32x3,    // Two TF32 parts, three products.
  kF16,       // For a reference that rounds to TF32: one fp16 product of the same operands.
  kBf16x6,    // Three bf16 parts, six products.
  kF16Drift,  // kF16, whose sums are made to drift towards the reference's.
};

// A plane whose words hold terms a whole TF32 step apart, so that a repair can repeat those steps.
inline constexpr char kInterleaved[] = "interleaved";
inline bool IsInterleaved(const ir::Split& split) { return split.planes[0] == kInterleaved; }

struct Form {
  ir::Split split;  // But for its view of the sums of squares.
  // A word of one plane, from its terms and their line's greatest magnitude.
  std::function<ir::Scalar(const std::vector<ir::Scalar>& terms, int plane,
                           const ir::Scalar& greatest)>
      pack;
  // Null if `pack` does not scale.
  ir::Scalar (*unscale)(const ir::Scalar& sum, const ir::Scalar& row_max,
                        const ir::Scalar& col_max) = nullptr;
  Summation summation = Summation::kRounded;
};

// Sums are promoted to fp32, and their squares added up, every `interval` terms. `rounding` is the
// reference's, for the forms of one product.
absl::StatusOr<Form> FormOf(SplitForm name, int interval, ir::Arithmetic rounding);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_SPLIT_FORMS_H_
