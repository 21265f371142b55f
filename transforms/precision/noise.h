// Whether a row of a, or a column of b, is noise. docs/accuracy.md gives the reasons.

#ifndef TRANSFORMS_PRECISION_NOISE_H_
#define TRANSFORMS_PRECISION_NOISE_H_

#include <vector>

#include "ir/scalar.h"

namespace lora::transforms {

// A word that depends on the leading bits of the magnitude.
ir::Scalar Hash(const ir::Scalar& x);

// Bits that are fair coins in noise: the sign of `x`, its agreement with each of the last seven
// `signs`, and its hash. Zeros do not round, and toss none.
ir::Scalar Coins(const ir::Scalar& x, const ir::Scalar& signs);
ir::Scalar PushSign(const ir::Scalar& signs, const ir::Scalar& x);

// Whether `x`, which is rounded to TF32, can put random bits just below the last of a running sum:
// it is not faint beside the `greatest` before it, and it uses its last bits.
ir::Scalar IsStrong(const ir::Scalar& x, const ir::Scalar& greatest);
ir::Scalar IsFine(const ir::Scalar& x);

// Whether another of the `block` has the magnitude of its first. Such bits then cancel in pairs.
ir::Scalar HasTwin(const std::vector<ir::Scalar>& block);

// Whether so many of a line's `length` elements can, and none stands far out, that truncation
// loses as much as it does with normal draws.
ir::Scalar IsDense(const ir::Scalar& length, const ir::Scalar& strong, const ir::Scalar& fine,
                   const ir::Scalar& norm, const ir::Scalar& four_norm);

// By how much equal magnitudes may widen a line's rounding errors, or kNotNoise. `signs` and
// `hashes` are sums over those coins of the square of heads less tails.
ir::Scalar Inflation(const ir::Scalar& tosses, const ir::Scalar& sum, const ir::Scalar& squares,
                     const ir::Scalar& signs, const ir::Scalar& hashes);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_NOISE_H_
