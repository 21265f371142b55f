#include <cmath>

#include "ir/rows/rows.h"
#include "ir/words.h"

namespace lora::ir::rows {
namespace {

// docs/accuracy.md derives these formulas. `a` and `b` are the greatest magnitudes in the output's
// row of a and column of b, and tolerances count billionths.
constexpr char kErrorBound[] =
    R"(// How far from the reference's a sum of k terms may be, which never grew beyond `peak`.
__device__ __forceinline__ float error_bound(float peak, float a, float b, float k, float spread, float drift) {
  const float term = floored(a) * floored(b);
  const float roundings = peak > sqrtf(k) * term ? k : spread * sqrtf(k) + drift;
  return 0x1p-24f * roundings * (peak + 3 * term);
})";

constexpr char kInDoubt[] =
    R"(__device__ __forceinline__ bool in_doubt(float y, float error, float rtol, float atol) {
  return !(error + 0x1p-23f * fabsf(y) <= 1e-9f * (atol + rtol * fabsf(y)));
})";

constexpr char kIsHopeful[] =
    R"(// Whether random operands with these maxima would leave few outputs in doubt.
__device__ __forceinline__ bool is_hopeful(float a, float b, float k, float spread, float drift, float atol) {
  return error_bound(0.1f * sqrtf(k) * a * b, a, b, k, spread, drift) <= 1.5e-9f * atol;
})";

// `model` is k, spread and drift.
float ErrorBound(float peak, float a, float b, OperandValues model) {
  const float k = model[0][0];
  const float term = Floored(a) * Floored(b);
  const float roundings = peak > std::sqrt(k) * term ? k : model[1][0] * std::sqrt(k) + model[2][0];
  return 0x1p-24f * roundings * (peak + 3 * term);
}

void Doubt(OperandValues v) {
  const float y = std::abs(v[1][0]);
  const float error = ErrorBound(v[2][0], v[3][0], v[4][0], v.subspan(5));
  v[0][0] = error + 0x1p-23f * y <= 1e-9f * (v[9][0] + v[8][0] * y) ? 0 : 1;
}

template <bool kWanted>
void Hope(OperandValues v) {
  const float peak = 0.1f * std::sqrt(v[3][0]) * v[1][0] * v[2][0];
  const bool hopeful = ErrorBound(peak, v[1][0], v[2][0], v.subspan(3)) <= 1.5e-9f * v[6][0];
  v[0][0] = hopeful == kWanted ? 1 : 0;
}

}  // namespace

std::vector<Instruction> Estimate() {
  const std::vector<std::string> hope = {kFloored, kErrorBound, kIsHopeful};
  return {
      Elementwise({"doubt",
                   4,
                   5,
                   Doubt,
                   "$0 = in_doubt($1, error_bound($2, $3, $4, $5, $6, $7), $8, $9);",
                   {kFloored, kErrorBound, kInDoubt}}),
      Elementwise({"hopeful", 2, 4, Hope<true>, "$0 = is_hopeful($1, $2, $3, $4, $5, $6);", hope}),
      Elementwise(
          {"hopeless", 2, 4, Hope<false>, "$0 = !is_hopeful($1, $2, $3, $4, $5, $6);", hope}),
  };
}

}  // namespace lora::ir::rows
