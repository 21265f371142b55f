#include <cmath>
#include <utility>

#include "ir/numerics/arithmetic.h"
#include "ir/ops/rows.h"

namespace lora::ir::rows {

const char kRoundEven[] = R"(__device__ __forceinline__ float round_even(float x) {
  unsigned bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  if (isfinite(x)) bits = (bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
#endif
  return __uint_as_float(bits);
})";

const char kRoundAway[] = R"(__device__ __forceinline__ float round_away(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return __uint_as_float(bits);
})";

constexpr char kMaxMagnitude[] =
    R"(__device__ __forceinline__ float max_magnitude(float a, float b) {
  return __uint_as_float(max(__float_as_uint(a) & 0x7fffffff, __float_as_uint(b) & 0x7fffffff));
})";

Instruction Elementwise(Function function) {
  Instruction row{.name = std::move(function.name),
                  .least_arch = function.least_arch,
                  .operands = {Registers(Access::kWrite)},
                  .meaning = function.meaning,
                  .call = std::move(function.call),
                  .support = std::move(function.support)};
  row.operands.insert(row.operands.end(), function.inputs, Registers(Access::kRead));
  row.operands.insert(row.operands.end(), function.scalars, {OperandKind::kScalar});
  return row;
}

// The intrinsics keep nvcc from fusing a multiplication with an addition.
std::vector<Instruction> Scalar() {
  const OperandSpec in = Registers(Access::kRead);
  return {
      Elementwise({"zero", 0, 0, [](OperandValues v) { v[0][0] = 0; }, "$0 = 0;"}),
      Elementwise({"copy", 1, 0, Move, "$0 = $1;"}),
      Elementwise({"set", 0, 1, Move, "$0 = $1;"}),
      Elementwise({"is.nan", 1, 0, [](OperandValues v) { v[0][0] = std::isnan(v[1][0]) ? 1 : 0; },
                   "$0 = isnan($1);"}),
      Elementwise({"is.zero", 1, 0, [](OperandValues v) { v[0][0] = v[1][0] == 0 ? 1 : 0; },
                   "$0 = $1 == 0;"}),
      Elementwise({"exceeds", 1, 1, [](OperandValues v) { v[0][0] = v[1][0] > v[2][0] ? 1 : 0; },
                   "$0 = $1 > $2;"}),
      Elementwise({"multiply", 2, 0, [](OperandValues v) { v[0][0] = v[1][0] * v[2][0]; },
                   "$0 = __fmul_rn($1, $2);"}),
      Elementwise({"add.product", 3, 0,
                   [](OperandValues v) { v[0][0] = std::fma(v[2][0], v[3][0], v[1][0]); },
                   "$0 = __fmaf_rn($2, $3, $1);"}),
      Elementwise({"add", 2, 0, [](OperandValues v) { v[0][0] = v[1][0] + v[2][0]; },
                   "$0 = __fadd_rn($1, $2);"}),
      Elementwise({"add.zero", 1, 0, [](OperandValues v) { v[0][0] = v[1][0] + 0.0f; },
                   "$0 = __fadd_rn($1, 0.0f);"}),
      // By s 2^e, since scalars are integers.
      Elementwise({"scale", 1, 2,
                   [](OperandValues v) {
                     v[0][0] = v[1][0] * std::ldexp(v[2][0], static_cast<int>(v[3][0]));
                   },
                   "$0 = __fmul_rn($1, ldexpf($2, $3));"}),
      Elementwise({"max.magnitude",
                   2,
                   0,
                   [](OperandValues v) { v[0][0] = MaxMagnitude(v[1][0], v[2][0]); },
                   "$0 = max_magnitude($1, $2);",
                   {kMaxMagnitude}}),
      Elementwise({"round.even",
                   1,
                   0,
                   [](OperandValues v) { v[0][0] = RoundToTf32(v[1][0], kTf32Even); },
                   "$0 = round_even($1);",
                   {kRoundEven},
                   kAmpere}),
      Elementwise({"round.away",
                   1,
                   0,
                   [](OperandValues v) { v[0][0] = RoundToTf32(v[1][0], kTf32Away); },
                   "$0 = round_away($1);",
                   {kRoundAway},
                   kAmpere}),
      {.name = "fma",
       .effect = Effect::kMatmul,
       .operands = {Registers(Access::kUpdate), in, in},
       .meaning = [](OperandValues v) { v[0][0] = std::fma(v[1][0], v[2][0], v[0][0]); },
       .call = "$0 = __fmaf_rn($1, $2, $0);"},
  };
}

}  // namespace lora::ir::rows
