// How far a GEMM of packed operands may be from the reference's. docs/accuracy.md derives these
// formulas.

#ifndef TRANSFORMS_PRECISION_ERROR_MODEL_H_
#define TRANSFORMS_PRECISION_ERROR_MODEL_H_

#include "ir/scalar.h"

namespace lora::transforms {

// The inflation of a line that is not noise at all.
inline constexpr float kNotNoise = 0x1p20f;

// That of the drift of a line that is not dense.
inline constexpr float kNotDense = 6;

// A norm of a line, and a factor by which the line widens errors. Each has 16 bits, and the word
// reads as a bound on the norm.
ir::Scalar Profile(const ir::Scalar& norm, const ir::Scalar& inflation);
ir::Scalar InflationOf(const ir::Scalar& profile);

// What the model knows of a row of a, or a column of b.
struct Line {
  ir::Scalar greatest;  // Of its magnitudes.
  ir::Scalar profile;   // Its 2-norm, and the inflation of rounding errors by repeated magnitudes.
  ir::Scalar tails;     // A profile too: its 4-norm, and the inflation of the drift.
};

// The better of a row and a column decides.
ir::Scalar LeastInflation(const ir::Scalar& row, const ir::Scalar& col);

// `rate`, or infinity if the `terms` of an output are less like noise than its row and its column.
// Those are then related, and the model does not hold.
ir::Scalar Audited(const ir::Scalar& rate, const ir::Scalar& terms, const ir::Scalar& row,
                   const ir::Scalar& col);

// How a plan's running sums are added up.
enum class Summation {
  kRounded,    // Partial sums are promoted, and the reference uses FMAs.
  kTruncated,  // They stay on the tensor cores, as the reference's do.
  kDrifting,   // The same, and they are made to drift as the reference's do.
};

struct ErrorModel {
  // Of a sum whose running sums had the size `rms`.
  ir::Scalar Error(const ir::Scalar& rms, const Line& row, const Line& col) const;

  // `y`, or NaN if it has to be computed again.
  ir::Scalar Checked(const ir::Scalar& y, const ir::Scalar& error) const;

  ir::Expr depth;
  ir::Expr shifted;     // Whether some chain starts elsewhere than the reference's.
  bool ordered = true;  // The reference's order is known.
  Summation summation = Summation::kRounded;
  bool digits = false;  // The operands are in fixed point.
  float rtol = 0;
  float atol = 0;
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_ERROR_MODEL_H_
