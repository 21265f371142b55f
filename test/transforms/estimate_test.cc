// The estimate of a split plan's error, against the error itself, at the contract's depth.

#include <cmath>
#include <cstdlib>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

constexpr int kTerms = 4096;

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

class Estimates : public testing::TestWithParam<std::tuple<std::string, Structure>> {};

// LORA_TEST_SIDE asks for more outputs than 24 x 24. The figures go to --gtest_output=xml.
TEST_P(Estimates, ExceedEveryErrorAndLieManyDeviationsOut) {
  const auto& [form, structure] = GetParam();
  const char* asked = std::getenv("LORA_TEST_SIDE");
  const int side = asked == nullptr ? 24 : std::stoi(asked);
  const ir::Case values =
      WithChains(Ragged(form == "f16" || form == "f16, interval=64" ? ir::kTf32Even : ir::kFma,
                        {{"m", side}, {"n", side}, {"k", kTerms}}),
                 "main", structure.chains);
  ir::Tensors inputs = test::RandomInputs(Product(), values);
  for (int i = 0; i < side * kTerms; ++i) {
    const int line = i / kTerms;
    float& a = inputs["A"][i];
    float& b = inputs["B"][i % kTerms * side + line];
    structure.reshape(i % kTerms, a, b);
    // So that constants round differently in each output.
    a *= 1 + 0.9f * line / side;
    b *= 1 + 0.7f * line / side;
  }

  // The fast path alone, with its estimate as a second output.
  ir::Program fast =
      WithoutJudge(After(Product(), "split_precision(main, form=" + form + ")", kSm90a));
  fast.steps.pop_back();
  ir::Step& step = fast.steps.back();
  fast.outputs.push_back({.name = "estimate", .layout = fast.outputs[0].layout});
  step.body.push_back(
      Copy(ir::WholeView(fast.outputs[1]), *ir::FindFirst<ir::Matmul>(step.body)->energy));

  const std::vector<float> expected = Must(ir::Interpret(Product(), values, inputs)).at("C");
  const ir::Tensors outputs = Must(ir::Interpret(fast, values, inputs));
  double worst = 0;
  double mean = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double share = (outputs.at("C")[i] - expected[i]) / outputs.at("estimate")[i];
    worst = std::max(worst, std::abs(share));
    mean += share / expected.size();
    squares += share * share / expected.size();
  }
  // Truncation gives the errors of sums with one sign a mean.
  const double deviations = (1 - std::abs(mean)) / std::sqrt(squares - mean * mean);
  RecordProperty("worst", absl::StrCat(worst));
  RecordProperty("deviations", absl::StrCat(deviations));
  EXPECT_GT(worst, 0);
  EXPECT_LT(worst, 1);
  EXPECT_GT(deviations, 5);
}

INSTANTIATE_TEST_SUITE_P(
    Each, Estimates,
    testing::Combine(
        testing::Values("f16x3", "i8x6", "f16", "f16x3, interval=64", "f16, interval=64"),
        testing::Values(Structure{"Random", Random},
                        Structure{"RandomInChains", Random, {0, 1368, 2736}},
                        Structure{"GrowAndCancel", GrowAndCancel<0, 2048>},
                        Structure{"Bump", GrowAndCancel<1000, 200>},
                        Structure{"BumpAtAChainsStart", GrowAndCancel<1168, 200>, {0, 1368, 2736}},
                        Structure{"Plateau", Plateau}, Structure{"GentlePlateau", GentlePlateau},
                        Structure{"FaintConstants", FaintConstants, {0, 1368, 2736}},
                        Structure{"LatePattern", LatePattern}, Structure{"HeavyTails", HeavyTails},
                        Structure{"Signs", Signs})),
    [](const auto& each) {
      return absl::StrReplaceAll(std::get<0>(each.param), {{", interval=", "_k"}}) + "_" +
             std::get<1>(each.param).name;
    });

}  // namespace
}  // namespace lora::transforms
