// docs/accuracy.md derives these formulas. Tolerances count billionths.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/numerics/words.h"
#include "ir/ops/rows.h"

namespace lora::ir::rows {

const char kRoot[] =
    R"(// One instruction, where sqrtf takes a branch and a dozen. An estimate needs no last bit.
__device__ __forceinline__ float root(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
})";

namespace {

constexpr char kSumError[] =
    R"(// How far from the reference's a sum of k terms may be, whose running sums had the size `rms`. `term`
// bounds each term, and `a` and `b` are the profiles of the row and the column.
__device__ __forceinline__ float sum_error(float rms, float term, float a, float b, float k,
                                           int chains, bool truncates, bool digits) {
  const float norms = a * b, each = truncates ? 3 : 1.1f, unordered = chains == 0;
  const float bound = each * k * rms + ((chains > 1) * 64 * each + 1 + 5 * digits) * k * term +
                      (256 + unordered * each * k) * norms;
  const float spread = rms * rms + (2 + 2 * (chains != 1) + 5 * digits) * term * term +
                       (__fdividef(1024, k) + unordered) * __fdividef(1, k) * norms * norms;
  const float inflation = fminf(inflation_of(a), inflation_of(b));
  const float likely = (3 * root(k) * inflation + truncates * k * (1 / 12.0f)) * root(spread);
  const bool wanders = rms <= __fdividef(5, root(k)) * norms + 2 * term;
  return 0x1p-24f * (wanders && likely < bound ? likely : bound);
})";

constexpr char kJudge[] =
    R"(// NaN marks an output that has to be computed again.
__device__ __forceinline__ float judge(float y, float error, float rtol, float atol) {
  return error + 0x1p-23f * fabsf(y) <= 1e-9f * (atol + rtol * fabsf(y)) ? y : __int_as_float(0x7fffffff);
})";

constexpr char kLikelyRms[] =
    R"(// Without a repair, the greatest running sums of a cell decide. With one, the usual ones do.
__device__ __forceinline__ float likely_rms(float a, float b, float k, int slots) {
  const bool noise = fminf(inflation_of(a), inflation_of(b)) < 0x1p20f;
  return a * b * (noise ? (slots == 0 ? 1.25f : 0.5f) / root(k) : 0.6f);
})";

constexpr char kDoubtRate[] =
    R"(// The chance that an output is in doubt, in 5120ths, if it lies evenly about `rest`. The one true
// `sum` at hand is too noisy a guide to count in full, but shows where all outputs cancel.
__device__ __forceinline__ float doubt_rate(float error, float norms, float sum, float rest,
                                            float k, float rtol, float atol) {
  if (error <= 1e-9f * atol) return 0;
  const float window = (error - 1e-9f * atol) / (1e-9f * rtol), reach = 1.25f * norms / root(k);
  const float chance = fminf((window - fabsf(rest) + reach) / (2 * reach), window / reach);
  return 5120 * (chance < 1 ? fmaxf(chance, (fabsf(sum + rest) < window) * 0.5f) : 1);
})";

constexpr char kAudit[] =
    R"(// Terms that are less like noise than their row or their column show that the two are related.
__device__ __forceinline__ float audit(float rate, float terms, float a, float b) {
  const float expected = fmaxf(1, fminf(inflation_of(a), inflation_of(b)));
  return inflation_of(terms) > 3.5f * expected ? INFINITY : rate;
})";

float LeastInflation(float a, float b) { return std::min(InflationOf(a), InflationOf(b)); }

void Rms(OperandValues v) { v[0][0] = std::sqrt(v[1][0] * (v[2][0] / v[3][0])); }

void Error(OperandValues v) {
  const float rms = v[1][0];
  const float term = v[2][0] * v[3][0];
  const float norms = v[4][0] * v[5][0];
  const float k = v[6][0];
  const float chains = v[7][0];
  const float truncates = v[8][0];
  const float digits = v[9][0];
  const float each = truncates != 0 ? 3 : 1.1f;
  const float unordered = chains == 0 ? 1 : 0;
  const float bound = each * k * rms + ((chains > 1 ? 64 * each : 0) + 1 + 5 * digits) * k * term +
                      (256 + unordered * each * k) * norms;
  const float spread = rms * rms + ((chains == 1 ? 2.0f : 4.0f) + 5 * digits) * term * term +
                       (1024 / k + unordered) / k * norms * norms;
  const float inflation = LeastInflation(v[4][0], v[5][0]);
  const float likely = (3 * std::sqrt(k) * inflation + truncates * k / 12) * std::sqrt(spread);
  const bool wanders = rms <= 5 / std::sqrt(k) * norms + 2 * term;
  v[0][0] = 0x1p-24f * (wanders && likely < bound ? likely : bound);
}

void Judge(OperandValues v) {
  const float y = std::abs(v[1][0]);
  const bool passes = v[2][0] + 0x1p-23f * y <= 1e-9f * (v[4][0] + v[3][0] * y);
  v[0][0] = passes ? v[1][0] : std::numeric_limits<float>::quiet_NaN();
}

void LikelyRms(OperandValues v) {
  const bool noise = LeastInflation(v[1][0], v[2][0]) < kNotNoise;
  const float deviations = v[4][0] == 0 ? 1.25f : 0.5f;
  v[0][0] = v[1][0] * v[2][0] * (noise ? deviations / std::sqrt(v[3][0]) : 0.6f);
}

void DoubtRate(OperandValues v) {
  const float excess = v[1][0] - 1e-9f * v[8][0];
  const float window = excess / (1e-9f * v[7][0]);
  const float reach = 1.25f * v[2][0] * v[3][0] / std::sqrt(v[6][0]);
  const float chance =
      std::fmin((window - std::abs(v[5][0]) + reach) / (2 * reach), window / reach);
  const float seen = std::abs(v[4][0] + v[5][0]) < window ? 0.5f : 0;
  v[0][0] = excess <= 0 ? 0 : 5120 * (chance < 1 ? std::max(chance, seen) : 1);
}

void Audit(OperandValues v) {
  const float expected = std::max(1.0f, LeastInflation(v[3][0], v[4][0]));
  v[0][0] = InflationOf(v[2][0]) > 3.5f * expected ? INFINITY : v[1][0];
}

}  // namespace

std::vector<Instruction> Estimate() {
  return {
      // Of an energy that has had a square added once in every $2 of $3 terms.
      Elementwise({"rms", 1, 2, Rms, "$0 = root($1 * __fdividef($2, $3));", {kRoot}}),
      // $2 and $3 are the greatest magnitudes of the row and the column.
      Elementwise({"error",
                   5,
                   4,
                   Error,
                   "$0 = sum_error($1, $2 * $3, $4, $5, $6, $7, $8, $9);",
                   {kRoot, kProfile, kSumError}}),
      Elementwise({"judge", 2, 2, Judge, "$0 = judge($1, $2, $3, $4);", {kJudge}}),
      Elementwise({"likely.rms",
                   2,
                   2,
                   LikelyRms,
                   "$0 = likely_rms($1, $2, $3, $4);",
                   {kRoot, kProfile, kLikelyRms}}),
      Elementwise({"doubt.rate",
                   5,
                   3,
                   DoubtRate,
                   "$0 = doubt_rate($1, $2 * $3, $4, $5, $6, $7, $8);",
                   {kRoot, kDoubtRate}}),
      Elementwise({"audit", 4, 0, Audit, "$0 = audit($1, $2, $3, $4);", {kProfile, kAudit}}),
  };
}

}  // namespace lora::ir::rows
