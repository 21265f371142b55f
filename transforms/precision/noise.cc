#include "transforms/precision/noise.h"

#include "transforms/precision/error_model.h"

namespace lora::transforms {

using ir::Scalar;

Scalar Hash(const Scalar& x) {
  const auto mix = [](const Scalar& word, unsigned odd) {
    return Named("hash", ir::Apply("mul.hi", {word, odd}) ^ word * odd);
  };
  return mix(mix(Named("leading", Bits(x) & 0x7ffffe00U), 0x9e3779b1), 0x85ebca6b);
}

Scalar Coins(const Scalar& x, const Scalar& signs) {
  const Scalar agreement =
      Named("agreement", Bits(signs) << 1 ^ ir::Apply("shr.signed", {Bits(x), 31U}));
  // The hash of zero is zero. A test around both would compile to a branch.
  return FromBits(Permute(Select(Equal(x, 0), 0U, agreement), Hash(x), 0x7650));
}

Scalar PushSign(const Scalar& signs, const Scalar& x) {
  return Select(Equal(x, 0), signs, FromBits(ir::Apply("shf.l", {Bits(x), Bits(signs), 1U})));
}

Scalar Inflation(const Scalar& tosses, const Scalar& sum, const Scalar& squares,
                 const Scalar& signs, const Scalar& hashes) {
  const Scalar noise =
      Named("noise", tosses < 65536 && signs <= 46 * tosses && sum * sum <= 30 * squares);
  const Scalar repeats = Named("repeats", hashes / (24 * tosses));
  return Select(Equal(tosses, 0), 1,
                Select(noise, Max(1, Min(repeats, 2 * ApproxSqrt(repeats))), kNotNoise));
}

}  // namespace lora::transforms
