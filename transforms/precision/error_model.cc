#include "transforms/precision/error_model.h"

#include <cmath>

namespace lora::transforms {

using ir::Float;
using ir::Scalar;

namespace {

// The error of `k` steps of noise, in roundings of a running sum. Those of one sign add up in full.
Scalar Roundings(Summation summation, const Scalar& k, const Line& row, const Line& col) {
  const Scalar inflation = LeastInflation(row.profile, col.profile);
  if (summation == Summation::kRounded) return 3 * ApproxSqrt(k) * inflation;
  if (summation == Summation::kTruncated) return Fma(3 * ApproxSqrt(k), inflation, k * (1 / 12.0f));
  const Scalar drift = Named("drift", Max(InflationOf(row.tails), InflationOf(col.tails)));
  return Fma(1.25f * ApproxSqrt(k), inflation, k * (1 / 80.0f) * drift);
}

}  // namespace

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
Scalar ErrorModel::Error(const Scalar& rms, const Line& row, const Line& col) const {
  const float each = summation == Summation::kRounded ? 1.1f : 3;
  const Scalar k = Float(depth);
  const Scalar gaps = Named("gaps", Float(shifted));
  const Scalar largest = Named("largest_term", row.greatest * col.greatest);
  const Scalar norms =
      Named("norms", Named("row_profile", row.profile) * Named("col_profile", col.profile));
  const Scalar tails =
      Named("tails", Named("row_tails", row.tails) * Named("col_tails", col.tails));

  const Scalar per_term = Named("per_term", Fma(gaps, 64 * each, digits ? 6 : 1) * k);
  const Scalar per_norms = ordered ? Scalar(256) : Named("per_norms", Fma(each, k, 256));
  const Scalar bound =
      Named("bound", Fma(per_norms, norms, Fma(per_term, largest, each * k * rms)));

  const Scalar of_term = Named("of_term", Fma(gaps, 2, (digits ? 7 : 0) + (ordered ? 0 : 4)));
  const Scalar of_tails =
      Named("of_tails", ApproxDiv(summation == Summation::kDrifting ? 48 : 256, k));
  Scalar spread = Fma(of_tails * tails, tails, Fma(of_term * largest, largest, rms * rms));
  if (!ordered) spread = Fma(ApproxDiv(norms, k), norms, spread);
  const Scalar likely =
      Named("likely", Roundings(summation, k, row, col) * ApproxSqrt(Named("spread", spread)));

  const Scalar wanders =
      Named("wanders", rms <= Fma(2, largest, ApproxDiv(5, ApproxSqrt(k)) * norms));
  return 0x1p-24f * Select(wanders && likely < bound, likely, bound);
}

Scalar ErrorModel::Checked(const Scalar& y, const Scalar& error) const {
  return Select(Fma(0x1p-23f, Abs(y), error) < Named("tolerance", Fma(rtol, Abs(y), atol)), y, NAN);
}

}  // namespace lora::transforms
