// The estimate of a split plan's error, against the error itself, at the contract's depth.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"
#include "test/transforms/precision/recipes.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

constexpr int kTerms = 4096;

// A form that ends in `@ampere` runs on that generation's tensor cores.
ir::Case CaseFor(const std::string& form, int side, const std::vector<int>& chains) {
  const bool tf32 = form.starts_with("f16") && !form.starts_with("f16x3");
  ir::Case values =
      Ragged(tf32 ? ir::kTf32Even : ir::kFma, {{"m", side}, {"n", side}, {"k", kTerms}});
  if (form.ends_with("@ampere")) values.cores = ir::kAmpereCores;
  return WithChains(values, "main", chains);
}

// The fast path of a form, run whatever its forecast says, beside the reference.
class EstimatedGemm {
 public:
  EstimatedGemm(const std::string& form, int side, const std::vector<int>& chains)
      : values_(CaseFor(form, side, chains)),
        fast_(WithoutToleranceCheck(
            After(Gemm(), "split_precision(main, form=" + form.substr(0, form.find('@')) + ")",
                  kSm90a))) {
    fast_.steps.pop_back();
    ir::Block& body = fast_.steps.back().body;
    fast_.outputs.push_back({.name = "estimate", .layout = fast_.outputs[0].layout});
    body.push_back(
        Copy(ir::WholeView(fast_.outputs[1]), *ir::FindFirst<ir::Matmul>(body)->split->sumsq));
  }

  struct Outcome {
    std::vector<double> shares;  // Each output's error over its estimate.
    std::vector<double> estimates;
    bool audited;  // Whether the audit would have left every output to the exact step.
  };

  Outcome Run(const ir::Tensors& inputs) const {
    const std::vector<float> expected = Must(ir::Interpret(Gemm(), values_, inputs)).at("C");
    const ir::Tensors all = Must(ir::InterpretKeepingScratch(fast_, values_, inputs));
    Outcome outcome{.audited = std::ranges::count(all.at("main_rates"), INFINITY) > 0};
    for (size_t i = 0; i < expected.size(); ++i) {
      const double error = all.at("C")[i] - expected[i];
      // The tolerance check allows as much for the rounding of the result itself.
      const double allowed = all.at("estimate")[i] + 0x1p-23 * std::abs(expected[i]);
      outcome.shares.push_back(error == 0 ? 0 : error / allowed);
      outcome.estimates.push_back(allowed);
    }
    return outcome;
  }

  const ir::Case& values() const { return values_; }

 private:
  const ir::Case values_;
  ir::Program fast_;
};

// Reshapes the `k`th term's factors, which start as draws of a normal distribution.
using Reshape = void (*)(int k, float& a, float& b);

struct Structure {
  std::string name;
  Reshape reshape;
  std::vector<int> chains = {0};
};

void PrintTo(const Structure& structure, std::ostream* out) { *out << structure.name; }

void Random(int, float&, float&) {}

// The sum rises for `kRise` terms from `kStart` on, and then falls back as fast.
template <int kStart, int kRise>
void GrowAndCancel(int k, float& a, float& b) {
  if (k < kStart || k >= kStart + 2 * kRise) return;
  a = k < kStart + kRise ? std::abs(a) : -std::abs(a);
  b = std::abs(b);
}

// The sum jumps at once, stays, and drops at the very end.
void Plateau(int k, float& a, float& b) {
  if (k != 0 && k != kTerms - 1) return;
  a = k == 0 ? 33 : -33;
  b = 32;
}

// The same a little at a time, so that no one term shows how high.
void GentlePlateau(int k, float& a, float& b) {
  if (k >= 64 && k < kTerms - 64) return;
  a = k < 64 ? 2 : -2;
  b = 2;
}

// Equal terms, too small beside the random ones for the sum's size to give them away.
void FaintConstants(int k, float& a, float& b) {
  if (k >= 1582) return;
  a = k < 904 ? 0.5f : -0.5f * 904 / 678;
  b = 0.5f;
}

// A short pattern that moves the sum hardly at all, once random terms have lifted it.
void LatePattern(int k, float& a, float& b) {
  if (k < kTerms / 2) return;
  a = k % 2 == 0 ? 0.01f : -0.003f;
  b = 0.1f;
}

void HeavyTails(int, float& a, float& b) {
  a *= a * a;
  b *= b * b;
}

void Signs(int, float& a, float& b) {
  a = std::copysign(1 + a * a / 1000, a);
  b = std::copysign(1 + b * b / 1000, b);
}

// In these three, the reference loses less to truncation than it does with normal draws.
void Bfloats(int, float& a, float& b) {
  for (float* factor : {&a, &b}) *factor = ir::RoundTo(ir::ElementType::kBf16, *factor);
}

void Sparse(int k, float& a, float&) {
  if (k % 13 != 0 && k % 29 != 0) a = 0;
}

void Fading(int k, float& a, float&) {
  if (k >= 400) a *= 1e-9f;
}

// As much of a line as may lose nothing while it still counts as dense, at the greatest sums.
void NearlyDense(int k, float& a, float& b) {
  if (k >= kTerms - 40) a = 0;
  if (k >= kTerms - 80 && k < kTerms - 40) b = 0;
  if (k >= kTerms - 160 && k < kTerms - 80) Bfloats(k, a, b);
}

// The terms after it have only a few bits in the sum.
void LateSpike(int k, float& a, float& b) {
  if (k == kTerms * 5 / 8) a = b = 1e3;
}

// No note of the running sums sees these, which stand far above all others.
void HiddenPair(int k, float& a, float& b) {
  if (k != 1024 && k != 1055) return;
  a = k == 1024 ? 777.7f : -777.7f;
  b = 555.5f;
}

void MassiveChannels(int k, float&, float& b) {
  if (k % 100 == 0) b *= 200;
}

// Truncation draws an output towards zero in proportion to this.
double MeanRunningSum(const ir::Tensors& inputs, int side, int output) {
  const std::vector<float>& a = inputs.at("A");
  const std::vector<float>& b = inputs.at("B");
  double mean = 0;
  for (int k = 0; k < kTerms; ++k)
    mean += (1 - 1.0 * k / kTerms) * a[output / side * kTerms + k] * b[k * side + output % side];
  return mean;
}

// How far the shares are from 1, in deviations of what is left when their best fit to `drifts` is
// taken out. That fit counts at its greatest.
double Deviations(const std::vector<double>& shares, const std::vector<double>& drifts) {
  const double slope =
      absl::c_inner_product(shares, drifts, 0.0) / absl::c_inner_product(drifts, drifts, 0.0);
  double greatest = 0;
  double squares = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    greatest = std::max(greatest, std::abs(slope * drifts[i]));
    squares += std::pow(shares[i] - slope * drifts[i], 2) / shares.size();
  }
  return (1 - greatest) / std::sqrt(squares);
}

class Estimates : public testing::TestWithParam<std::tuple<std::string, Structure>> {};

// LORA_TEST_SIDE asks for more outputs than 24 x 24. The figures go to --gtest_output=xml.
TEST_P(Estimates, ExceedEveryErrorAndLieManyDeviationsOut) {
  const auto& [form, structure] = GetParam();
  const int side = FromEnvironment("LORA_TEST_SIDE", 24);
  // The drift is followed only in one chain.
  const EstimatedGemm gemm(form, side,
                           form.starts_with("f16_drift") ? std::vector{0} : structure.chains);
  ir::Tensors inputs = test::RandomInputs(Gemm(), gemm.values());
  for (int i = 0; i < side * kTerms; ++i) {
    const int line = i / kTerms;
    float& a = inputs["A"][i];
    float& b = inputs["B"][i % kTerms * side + line];
    structure.reshape(i % kTerms, a, b);
    if (structure.reshape == Bfloats) continue;
    // So that constants round differently in each output.
    a *= 1 + 0.9f * line / side;
    b *= 1 + 0.7f * line / side;
  }

  const EstimatedGemm::Outcome outcome = gemm.Run(inputs);
  double worst = 0;
  std::vector<double> drifts;
  for (int i = 0; i < side * side; ++i) {
    worst = std::max(worst, std::abs(outcome.shares[i]));
    drifts.push_back(MeanRunningSum(inputs, side, i) / outcome.estimates[i]);
  }
  const double deviations = Deviations(outcome.shares, drifts);
  RecordProperty("worst", absl::StrCat(worst));
  RecordProperty("deviations", absl::StrCat(deviations));
  EXPECT_GT(worst, 0);
  EXPECT_LT(worst, 1);
  EXPECT_GT(deviations, 5);
}

INSTANTIATE_TEST_SUITE_P(
    Each, Estimates,
    testing::Combine(
        testing::Values("f16x3", "i8x6", "f16", "f16x3, interval=64", "f16, interval=64",
                        "f16@ampere", "f16_drift", "f16_drift@ampere",
                        "f16_drift, interval=64@ampere"),
        testing::Values(
            Structure{"Random", Random}, Structure{"RandomInChains", Random, {0, 1368, 2736}},
            Structure{"GrowAndCancel", GrowAndCancel<0, 2048>},
            Structure{"Bump", GrowAndCancel<1000, 200>},
            Structure{"BumpAtAChainsStart", GrowAndCancel<1168, 200>, {0, 1368, 2736}},
            Structure{"Plateau", Plateau}, Structure{"GentlePlateau", GentlePlateau},
            Structure{"FaintConstants", FaintConstants, {0, 1368, 2736}},
            Structure{"LatePattern", LatePattern}, Structure{"HeavyTails", HeavyTails},
            Structure{"Signs", Signs}, Structure{"Bfloats", Bfloats}, Structure{"Sparse", Sparse},
            Structure{"Fading", Fading}, Structure{"NearlyDense", NearlyDense},
            Structure{"LateSpike", LateSpike}, Structure{"HiddenPair", HiddenPair},
            Structure{"MassiveChannels", MassiveChannels},
            Structure{"MassiveChannelsInWholeChains", MassiveChannels, {0, 1024, 2048, 3072}})),
    [](const auto& each) {
      return absl::StrReplaceAll(std::get<0>(each.param), {{", interval=", "_k"}, {"@", "_"}}) +
             "_" + std::get<1>(each.param).name;
    });

struct Quarry {
  std::string name;
  std::string form;
  std::vector<int> chains = {0};
};

void PrintTo(const Quarry& quarry, std::ostream* out) { *out << quarry.name; }

class Hunt : public testing::TestWithParam<Quarry> {};

// LORA_TEST_SEEDS asks for more recipes.
TEST_P(Hunt, FindsNoErrorAboveItsEstimate) {
  constexpr int kSide = 8;
  const EstimatedGemm gemm(GetParam().form, kSide, GetParam().chains);
  const int seeds = FromEnvironment("LORA_TEST_SEEDS", 200);
  int audited = 0;
  double worst = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    const Cooked cooked = CookOperands(seed, kSide, kTerms);
    ir::Tensors inputs = {{"A", Factors(kSide * kTerms)}, {"B", Factors(kSide * kTerms)}};
    for (int line = 0; line < kSide; ++line) {
      std::ranges::copy(cooked.rows[line], &inputs["A"][line * kTerms]);
      float* column = &inputs["B"][line];
      for (int k = 0; k < kTerms; ++k) column[k * kSide] = cooked.columns[line][k];
    }
    const EstimatedGemm::Outcome outcome = gemm.Run(inputs);
    audited += outcome.audited ? 1 : 0;
    if (outcome.audited) continue;
    // An estimate of NaN flags its output.
    double share = 0;
    for (const double each : outcome.shares) share = std::fmax(share, std::abs(each));
    EXPECT_LT(share, 1) << "seed " << seed << ", " << cooked.recipe;
    worst = std::max(worst, share);
  }
  RecordProperty("worst", absl::StrCat(worst));
  RecordProperty("audited", audited);
  EXPECT_GT(worst, 0.1);
  EXPECT_LT(audited, seeds / 3);
}

INSTANTIATE_TEST_SUITE_P(
    Each, Hunt,
    testing::Values(Quarry{"F16x3", "f16x3, interval=64"},
                    Quarry{"F16x3InChains", "f16x3", {0, 1368, 2736}},
                    Quarry{"F16x3InWholeChains", "f16x3", {0, 1024, 2048, 3072}},
                    Quarry{"I8x6", "i8x6"}, Quarry{"Tf32x3", "tf32x3"}, Quarry{"Bf16x6", "bf16x6"},
                    Quarry{"F16", "f16, interval=64"}, Quarry{"F16InChains", "f16", {0, 2048}},
                    Quarry{"F16OnAmpere", "f16@ampere"}, Quarry{"Drift", "f16_drift"},
                    Quarry{"DriftOnAmpere", "f16_drift@ampere"},
                    Quarry{"DriftEvery64OnAmpere", "f16_drift, interval=64@ampere"}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace lora::transforms
