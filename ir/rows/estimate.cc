#include <cmath>
#include <limits>

#include "ir/rows/rows.h"
#include "ir/words.h"

namespace lora::ir::rows {
namespace {

constexpr char kRoot[] =
    R"(// One instruction, where sqrtf takes a branch and a dozen. An estimate needs no last bit.
__device__ __forceinline__ float root(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
})";

// docs/accuracy.md derives these formulas. `a` and `b` are the greatest magnitudes in the output's
// row of a and column of b, and tolerances count billionths.
constexpr char kSumError[] =
    R"(// How far from the reference's a sum of k terms may be, whose running sums had the size `rms`.
__device__ __forceinline__ float sum_error(float rms, float a, float b, bool repeats, float k,
                                           float drift) {
  const float term = floored(a) * floored(b);
  const float roundings = repeats || 2 * rms > root(k) * term ? k : 3 * root(k) + drift;
  return 0x1p-24f * roundings * root(rms * rms + 9 * term * term);
})";

constexpr char kAreAlike[] =
    R"(// Terms so near each other may all round the same way. Zeros do not round.
__device__ __forceinline__ bool are_alike(float first, float second, float third) {
  const float near = 0x1p-10f * fabsf(first);
  return fabsf(second - first) < near && fabsf(third - first) < near;
})";

constexpr char kJudge[] =
    R"(// NaN marks an output that has to be computed again.
__device__ __forceinline__ float judge(float y, float error, float rtol, float atol) {
  return error + 0x1p-23f * fabsf(y) <= 1e-9f * (atol + rtol * fabsf(y)) ? y : __int_as_float(0x7fffffff);
})";

constexpr char kIsHopeful[] =
    R"(// Whether random operands with these maxima would leave few outputs in doubt.
__device__ __forceinline__ bool is_hopeful(float a, float b, float k, float drift, float atol) {
  return sum_error(0.1f * root(k) * a * b, a, b, false, k, drift) <= 1.5e-9f * atol;
})";

float SumError(float rms, float a, float b, bool repeats, float k, float drift) {
  const float term = Floored(a) * Floored(b);
  const float roundings = repeats || 2 * rms > std::sqrt(k) * term ? k : 3 * std::sqrt(k) + drift;
  return 0x1p-24f * roundings * std::sqrt(rms * rms + 9 * term * term);
}

void Rms(OperandValues v) { v[0][0] = std::sqrt(v[1][0] * (v[2][0] / v[3][0])); }

void Error(OperandValues v) {
  const bool repeats = v[4][0] * v[5][0] != 0;
  v[0][0] = SumError(v[1][0], v[2][0], v[3][0], repeats, v[6][0], v[7][0]);
}

void Alike(OperandValues v) {
  const float first = v[1][0];
  const float near = 0x1p-10f * std::abs(first);
  v[0][0] = std::abs(v[2][0] - first) < near && std::abs(v[3][0] - first) < near ? 1 : 0;
}

void Judge(OperandValues v) {
  const float y = std::abs(v[1][0]);
  const bool passes = v[2][0] + 0x1p-23f * y <= 1e-9f * (v[4][0] + v[3][0] * y);
  v[0][0] = passes ? v[1][0] : std::numeric_limits<float>::quiet_NaN();
}

template <bool kWanted>
void Hope(OperandValues v) {
  const float rms = 0.1f * std::sqrt(v[3][0]) * v[1][0] * v[2][0];
  const bool hopeful =
      SumError(rms, v[1][0], v[2][0], false, v[3][0], v[4][0]) <= 1.5e-9f * v[5][0];
  v[0][0] = hopeful == kWanted ? 1 : 0;
}

}  // namespace

std::vector<Instruction> Estimate() {
  const std::vector<std::string> error = {kFloored, kRoot, kSumError};
  const std::vector<std::string> hope = {kFloored, kRoot, kSumError, kIsHopeful};
  return {
      // Of an energy that has had a square added once in every $2 of $3 terms.
      Elementwise({"rms", 1, 2, Rms, "$0 = root($1 * __fdividef($2, $3));", {kRoot}}),
      Elementwise({"alike", 3, 0, Alike, "$0 = are_alike($1, $2, $3);", {kAreAlike}}),
      // $4 and $5 say whether the row and the column repeat themselves.
      Elementwise(
          {"error", 5, 2, Error, "$0 = sum_error($1, $2, $3, $4 * $5 != 0, $6, $7);", error}),
      Elementwise({"judge", 2, 2, Judge, "$0 = judge($1, $2, $3, $4);", {kJudge}}),
      Elementwise({"hopeful", 2, 3, Hope<true>, "$0 = is_hopeful($1, $2, $3, $4, $5);", hope}),
      Elementwise({"hopeless", 2, 3, Hope<false>, "$0 = !is_hopeful($1, $2, $3, $4, $5);", hope}),
  };
}

}  // namespace lora::ir::rows
