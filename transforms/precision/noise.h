// Whether a row of a, or a column of b, is noise. docs/accuracy.md gives the reasons.

#ifndef TRANSFORMS_PRECISION_NOISE_H_
#define TRANSFORMS_PRECISION_NOISE_H_

#include "ir/scalar.h"

namespace lora::transforms {

// A word that depends on the leading bits of the magnitude.
ir::Scalar Hash(const ir::Scalar& x);

// Bits that are fair coins in noise: the sign of `x`, its agreement with each of the last seven
// `signs`, and its hash. Zeros do not round, and toss none.
ir::Scalar Coins(const ir::Scalar& x, const ir::Scalar& signs);
ir::Scalar PushSign(const ir::Scalar& signs, const ir::Scalar& x);

// By how much equal magnitudes may widen a line's rounding errors, or kNotNoise. `signs` and
// `hashes` are sums over those coins of the square of heads less tails.
ir::Scalar Inflation(const ir::Scalar& tosses, const ir::Scalar& sum, const ir::Scalar& squares,
                     const ir::Scalar& signs, const ir::Scalar& hashes);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_NOISE_H_
