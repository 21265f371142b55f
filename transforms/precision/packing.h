// The formulas that scale fp32 operands into packed words, and their GEMM back. `greatest` is
// the greatest magnitude in an element's row of a, or column of b.

#ifndef TRANSFORMS_PRECISION_PACKING_H_
#define TRANSFORMS_PRECISION_PACKING_H_

#include <vector>

#include "ir/scalar.h"

namespace lora::transforms {

// Raised so that its reciprocal is far from overflowing.
ir::Scalar Floored(const ir::Scalar& greatest);

// Two values in fp16, scaled by the power of two that takes `greatest` into [2^14, 2^15). fp16 has
// TF32's mantissa, so a value that was rounded to that fits exactly.
ir::Scalar PackHalves(const ir::Scalar& first, const ir::Scalar& second,
                      const ir::Scalar& greatest);
ir::Scalar UnscaleHalves(const ir::Scalar& sum, const ir::Scalar& row_max,
                         const ir::Scalar& col_max);

// Whether PackHalves keeps every bit of a line's TF32 values, and their products are so far from
// overflow and underflow that the scales change no bit of a sum. `inverse` is the greatest
// reciprocal of those that are not zero.
ir::Scalar FitsHalves(const ir::Scalar& greatest, const ir::Scalar& inverse);

// Each of four values is three signed bytes, least significant first. This takes the same one of
// each.
ir::Scalar PackDigits(const std::vector<ir::Scalar>& values, int digit, const ir::Scalar& greatest);
ir::Scalar UnscaleDigits(const ir::Scalar& sum, const ir::Scalar& row_max,
                         const ir::Scalar& col_max);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_PACKING_H_
