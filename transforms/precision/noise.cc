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

Scalar IsStrong(const Scalar& x, const Scalar& greatest) { return Abs(x) > 0x1p-10f * greatest; }

Scalar IsFine(const Scalar& x) { return NotEqual(FromBits(Bits(x) & ~0x6000U), x); }

Scalar HasTwin(const std::vector<Scalar>& block) {
  const Scalar first = Named("first", Abs(block[0]));
  Scalar twin = Equal(first, Abs(block[1]));
  for (size_t i = 2; i < block.size(); ++i) twin = twin || Equal(first, Abs(block[i]));
  return first > 0 && twin;
}

// Three in four normal draws are fine, give or take 0.43 times the root of their number. The last
// test is for a kurtosis of at most 16.
Scalar IsDense(const Scalar& length, const Scalar& strong, const Scalar& fine, const Scalar& norm,
               const Scalar& four_norm) {
  const Scalar root = Named("root", ApproxSqrt(length));
  return Named("dense", strong >= 0.985f * length && fine >= Fma(-1.5f, root, 0.75f * length) &&
                            four_norm * ApproxSqrt(root) <= 2 * norm);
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
