#include "transforms/precision/error_model.h"

#include <cmath>

namespace lora::transforms {

using ir::Float;
using ir::Scalar;

Scalar Profile(const Scalar& norm, const Scalar& inflation) {
  return FromBits(Permute(Bits(inflation), Bits(1.01f * norm), 0x7632));
}

Scalar InflationOf(const Scalar& profile) { return FromBits(Bits(profile) << 16); }

Scalar LeastInflation(const Scalar& row, const Scalar& col) {
  return Named("inflation", Min(InflationOf(row), InflationOf(col)));
}

Scalar Audited(const Scalar& rate, const Scalar& terms, const Scalar& row, const Scalar& col) {
  return Select(InflationOf(terms) > 3.5f * Max(1, LeastInflation(row, col)), INFINITY, rate);
}

// The epilogue does this for every output, so each weight is one factor that they all share.
Scalar ErrorModel::Error(const Scalar& rms, const Scalar& term, const Scalar& row,
                         const Scalar& col) const {
  const bool truncates = summation != Summation::kRounded;
  const bool drifts = summation == Summation::kDrifting;
  const float each = truncates ? 3 : 1.1f;
  const int for_digits = digits ? 5 : 0;
  const Scalar k = Float(depth);
  const Scalar unordered = Named("unordered", Float(Equal(chains, 0)));
  const Scalar largest = Named("largest_term", term);
  const Scalar norms = Named("norms", Named("row_profile", row) * Named("col_profile", col));

  const Scalar per_term =
      Named("per_term", Fma(Float(Less(1, chains)), 64 * each, 1 + for_digits) * k);
  const Scalar per_norms = Named("per_norms", Fma(unordered * each, k, 256));
  const Scalar bound =
      Named("bound", Fma(per_norms, norms, Fma(per_term, largest, each * k * rms)));

  const Scalar of_term = Named("of_term", Fma(Float(Equal(chains, 1)), -2, 4 + for_digits));
  const Scalar of_norms =
      Named("of_norms", (ApproxDiv(drifts ? 256 : 1024, k) + unordered) * ApproxDiv(1, k));
  const Scalar spread =
      Named("spread", Fma(of_norms * norms, norms, Fma(of_term * largest, largest, rms * rms)));
  const Scalar walk = (drifts ? 2.5f : 3) * ApproxSqrt(k);
  const Scalar inflation = LeastInflation(row, col);
  const float drift = drifts ? 1 / 32.0f : 1 / 12.0f;
  const Scalar steps = truncates ? Fma(walk, inflation, k * drift) : walk * inflation;
  const Scalar likely = Named("likely", steps * ApproxSqrt(spread));

  const Scalar wanders =
      Named("wanders", rms <= Fma(2, largest, ApproxDiv(5, ApproxSqrt(k)) * norms));
  return 0x1p-24f * Select(wanders && likely < bound, likely, bound);
}

Scalar ErrorModel::Checked(const Scalar& y, const Scalar& error) const {
  return Select(Fma(0x1p-23f, Abs(y), error) <= Named("tolerance", Fma(rtol, Abs(y), atol)), y,
                NAN);
}

}  // namespace lora::transforms
