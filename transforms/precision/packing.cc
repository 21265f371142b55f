#include "transforms/precision/packing.h"

namespace lora::transforms {
namespace {

using ir::Scalar;

Scalar BiasedExponent(const Scalar& greatest) { return Bits(Floored(greatest)) >> 23; }

Scalar HalfScale(const Scalar& greatest) {
  return Named("scale", FromBits((268U - BiasedExponent(greatest)) << 23));
}

}  // namespace

Scalar Floored(const Scalar& greatest) { return ir::Apply("max.nan", {greatest, 0x1p-60f}); }

Scalar PackHalves(const Scalar& first, const Scalar& second, const Scalar& greatest) {
  const Scalar scale = HalfScale(greatest);
  return ir::Apply("f16x2", {first * scale, second * scale});
}

Scalar UnscaleHalves(const Scalar& sum, const Scalar& row_max, const Scalar& col_max) {
  const auto unit = [](const Scalar& greatest) {
    return FromBits((BiasedExponent(greatest) - 14U) << 23);
  };
  return sum * Named("row_unit", unit(row_max)) * Named("col_unit", unit(col_max));
}

Scalar FitsHalves(const Scalar& greatest, const Scalar& inverse) {
  return Named("fits",
               greatest <= 0x1p30f && inverse <= Min(0x1p14f * HalfScale(greatest), 0x1p48f));
}

Scalar PackDigits(const std::vector<Scalar>& values, int digit, const Scalar& greatest) {
  const Scalar scale = Named("scale", 127 * 65536 / Floored(greatest));
  const auto bytes = [&](int i) {
    return Named("bytes", ir::Apply("to_int", {values[i] * scale}) + 0x808080U);
  };
  const auto pair = [&](int i) { return Permute(bytes(i), bytes(i + 1), 0x40 + 0x11 * digit); };
  return FromBits(Named("digits", Permute(pair(0), pair(2), 0x5410)) ^ 0x80808080U);
}

// The GEMM's sums count in units of 2^24, and 127 * 65536 is 2032 * 2^12.
Scalar UnscaleDigits(const Scalar& sum, const Scalar& row_max, const Scalar& col_max) {
  return sum * (Floored(row_max) / 2032) * (Floored(col_max) / 2032);
}

}  // namespace lora::transforms
