#include "transforms/precision/split_forms.h"

#include <algorithm>
#include <bit>

#include "ir/split.h"
#include "ir/status.h"
#include "transforms/precision/packing.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using ir::Factor;
using ir::Scalar;
using Terms = std::vector<Scalar>;

// As far as the error model reaches.
constexpr int kLongestInterval = 64;
constexpr int kMostMmas = 12;  // In an interval.

Scalar Get(const char* name) { return ir::Operand{name}; }
ir::Assign Set(const char* name, const Scalar& value) { return AssignOf({name}, value); }

// Tensor cores truncate, so their partial sums stay short, and join the whole by rounded additions.
ir::Assign Promote(const Scalar& partial) { return Set(ir::kSum, Get(ir::kSum) + partial); }

// The high part is rounded to TF32, and the low part is what that leaves.
auto Halves(ir::Arithmetic rounding) {
  return [rounding](const Terms& terms, int plane, const Scalar& greatest) {
    const auto of = [&](const Scalar& x) {
      return plane == 0 ? Rounded(x, rounding) : x - Rounded(x, rounding);
    };
    return PackHalves(of(terms[0]), of(terms[1]), greatest);
  };
}

// The smallest come first, before the sum has grown.
std::vector<ir::Split::Mma> ThreeProducts() {
  return {{"partial", "low", "high"}, {"partial", "high", "low"}, {"partial", "high", "high"}};
}

Form F16(ir::Arithmetic rounding) {
  return {{.factor = Factor::kF16, .planes = {"high"}, .mmas = {{ir::kSum, "high", "high"}}},
          Halves(rounding),
          UnscaleHalves,
          Summation::kTruncated};
}

// The reference truncates twice as often, which draws its sums towards zero: by an ulp in 32 terms
// on Ampere's tensor cores, and by three quarters of one on Hopper's. This product takes an ulp
// off.
Form F16Drift(ir::Arithmetic rounding, int interval) {
  Form form = F16(rounding);
  form.split.promotion.assign(interval / 32, Set(ir::kSum, Get(ir::kSum) * (1 - 0x1p-24f)));
  form.summation = Summation::kDrifting;
  form.split.planes = {kInterleaved};
  form.split.mmas = {{ir::kSum, kInterleaved, kInterleaved}};
  return form;
}

Form F16x3() {
  return {{.factor = Factor::kF16,
           .planes = {"high", "low"},
           .mmas = ThreeProducts(),
           .promotion = {Promote(Get("partial"))}},
          Halves(ir::kTf32Away),
          UnscaleHalves};
}

Form Tf32x3() {
  const Scalar high = Rounded(Get("whole"), ir::kTf32Away);
  return {{.factor = Factor::kTf32,
           .planes = {"whole"},
           .on_load = {Set("high", high), Set("low", Get("whole") - high)},
           .mmas = ThreeProducts(),
           .promotion = {Promote(Get("partial"))}},
          [](const Terms& terms, int, const Scalar&) { return terms[0]; }};
}

// The partial sums are integers, named for the power of two that they weigh. The sum counts in
// 2^24.
Form I8x6() {
  const Scalar rounded = ir::Apply("shr.signed", {Bits(Get("by16")) + 128U, 8U});
  const Scalar joined = Bits(Get("by32")) * 256U + Bits(Get("by24")) + rounded;
  return {{.factor = Factor::kS8,
           .planes = {"low", "middle", "high"},
           .mmas = {{"by16", "low", "high"},
                    {"by16", "middle", "middle"},
                    {"by16", "high", "low"},
                    {"by24", "middle", "high"},
                    {"by24", "high", "middle"},
                    {"by32", "high", "high"}},
           .promotion = {Promote(ir::Apply("to_float.signed", {Named("joined", joined)}))}},
          PackDigits,
          UnscaleDigits};
}

// Each part is the leading eight bits of what those before it leave, so that they add up exactly.
Form Bf16x6() {
  const auto pack = [](Terms terms, int plane, const Scalar&) {
    for (Scalar& x : terms) {
      for (int i = 0; i < plane; ++i) x = x - FromBits(Bits(x) & 0xffff0000U);
    }
    return FromBits(Permute(Bits(terms[0]), Bits(terms[1]), 0x7632));
  };
  return {{.factor = Factor::kBf16,
           .planes = {"high", "middle", "low"},
           .mmas = {{"partial", "low", "high"},
                    {"partial", "middle", "middle"},
                    {"partial", "high", "low"},
                    {"partial", "middle", "high"},
                    {"partial", "high", "middle"},
                    {"partial", "high", "high"}},
           .promotion = {Promote(Get("partial"))}},
          pack};
}

Form Described(SplitForm name, int interval, ir::Arithmetic rounding) {
  switch (name) {
    case SplitForm::kF16x3:
      return F16x3();
    case SplitForm::kI8x6:
      return I8x6();
    case SplitForm::kTf32x3:
      return Tf32x3();
    case SplitForm::kBf16x6:
      return Bf16x6();
    case SplitForm::kF16Drift:
      return F16Drift(rounding, interval);
    case SplitForm::kF16:
      break;
  }
  return F16(rounding);
}

}  // namespace

absl::StatusOr<Form> FormOf(SplitForm name, int interval, ir::Arithmetic rounding) {
  Form form = Described(name, interval, rounding);
  ir::Split& split = form.split;
  const int step = StepTerms(split);
  const int least = name == SplitForm::kF16Drift ? 32 : step;
  const int most =
      std::min<int>(kLongestInterval, step * std::bit_floor(kMostMmas / split.mmas.size()));
  if (interval < least || interval > most || !std::has_single_bit<unsigned>(interval)) {
    return Refusal("this form's interval is a power of two from ", least, " to ", most);
  }
  split.steps = interval / step;
  split.promotion.push_back(Set(ir::kSumsq, Fma(Get(ir::kSum), Get(ir::kSum), Get(ir::kSumsq))));
  return form;
}

}  // namespace lora::transforms
