#include "transforms/precision/survey.h"

#include <algorithm>
#include <cmath>

#include "test/transforms/fixture.h"
#include "transforms/precision/error_model.h"

namespace lora::transforms {
namespace {

// A GEMM whose lines are normal draws, until a test reshapes some.
class Surveyed : public testing::Test {
 protected:
  static constexpr int kHeight = 5;
  static constexpr int kWidth = 7;

  // `reshape` takes the index of an element, and its draw.
  void SetRowAndColumn(int line, float (*reshape)(int, float)) {
    for (int k = 0; k < depth_; ++k) {
      for (float* value : {&inputs_["A"][line * depth_ + k], &inputs_["B"][k * kWidth + line]}) {
        *value = reshape(k, *value);
      }
    }
  }

  void Deepen(int depth) {
    depth_ = depth;
    inputs_ = test::RandomInputs(Gemm(), Values());
  }

  // Those of the columns, the rows and the samples. Kernels must give the same.
  std::vector<float> Profiles(const std::string& form = "f16x3",
                              const std::string& buffer = "main_profiles") const {
    ir::Program survey = After(Gemm(), "split_precision(main, form=" + form + ")");
    survey.assumptions.clear();
    survey.steps.resize(6);
    survey.outputs.clear();
    const auto run = [&](const ir::Program& program) {
      return Must(ir::InterpretKeepingScratch(program, Values(), inputs_)).at(buffer);
    };
    std::vector<float> profiles = run(survey);
    EXPECT_THAT(run(Lowered(survey)), testing::Pointwise(testing::NanSensitiveFloatEq(), profiles));
    return profiles;
  }

  // Of the row and the column that `reshape` makes.
  std::vector<float> Inflations(float (*reshape)(int, float)) {
    Deepen(depth_);
    SetRowAndColumn(2, reshape);
    const std::vector<float> profiles = Profiles();
    return {ValueOf(InflationOf(profiles[kWidth + 2])), ValueOf(InflationOf(profiles[2]))};
  }

  // Likewise, the inflations of their drift.
  std::vector<float> Drifts(float (*reshape)(int, float)) {
    Deepen(depth_);
    SetRowAndColumn(2, reshape);
    const std::vector<float> tails = Profiles("f16_drift", "main_tails");
    return {ValueOf(InflationOf(tails[kWidth + 2])), ValueOf(InflationOf(tails[2]))};
  }

  ir::Case Values() const {
    return Ragged(ir::kFma, {{"m", kHeight}, {"n", kWidth}, {"k", depth_}});
  }

  int depth_ = 2001;
  ir::Tensors inputs_ = test::RandomInputs(Gemm(), Values());
};

TEST_F(Surveyed, NormalDrawsAreNoiseWithTheirNormRoundedUp) {
  for (const int depth : {2001, 8100}) {
    Deepen(depth);
    const std::vector<float> profiles = Profiles();
    for (int row = 0; row < kHeight; ++row) {
      double squares = 0;
      for (int k = 0; k < depth; ++k) squares += std::pow(inputs_["A"][row * depth + k], 2);
      EXPECT_GT(profiles[kWidth + row], std::sqrt(squares));
      EXPECT_LT(profiles[kWidth + row], 1.02 * std::sqrt(squares));
    }
    for (int line = 0; line < kWidth + kHeight; ++line) {
      EXPECT_LT(ValueOf(InflationOf(profiles[line])), 2.5);
    }
  }
}

TEST_F(Surveyed, TailsAreTheFourNormRoundedUp) {
  SetRowAndColumn(2, [](int, float x) { return x * x * x; });
  const std::vector<float> tails = Profiles("f16x3", "main_tails");
  for (int row = 0; row < kHeight; ++row) {
    double fourths = 0;
    for (int k = 0; k < depth_; ++k) fourths += std::pow(inputs_["A"][row * depth_ + k], 4);
    EXPECT_GT(tails[kWidth + row], std::pow(fourths, 0.25));
    EXPECT_LT(tails[kWidth + row], 1.02 * std::pow(fourths, 0.25));
  }
}

TEST_F(Surveyed, OnlyLinesWithRandomLastBitsAllAlongAreDense) {
  EXPECT_THAT(Drifts([](int, float x) { return x / 64; }), testing::Each(1));
  const auto refused = testing::Each(kNotDense);
  EXPECT_THAT(Drifts([](int k, float x) { return k < 1950 ? x : 0; }), refused);
  EXPECT_THAT(Drifts([](int k, float x) { return k < 1900 ? x : x / 4096; }), refused);
  EXPECT_THAT(Drifts([](int k, float x) { return k < 1700 ? x : std::round(x * 128); }), refused);
  EXPECT_THAT(Drifts([](int k, float x) { return k == 1900 ? 20 : x; }), refused);
  // Each comes twice, as in a signal that was upsampled.
  EXPECT_THAT(Drifts([](int k, float) { return std::sin(std::floor(k / 2.0f) * 1.7f); }), refused);
}

TEST_F(Surveyed, ZerosAndScalesLeaveNoiseAsItIs) {
  const auto little = testing::Each(testing::Lt(2.5));
  EXPECT_THAT(Inflations([](int k, float x) { return k % 5 == 0 ? x : 0; }), little);
  EXPECT_THAT(Inflations([](int k, float x) { return std::ldexp(x, -k / 100); }), little);
}

TEST_F(Surveyed, SignsWithAPatternAreNotNoise) {
  const auto refused = testing::Each(kNotNoise);
  EXPECT_THAT(Inflations([](int, float x) { return std::abs(x); }), refused);
  EXPECT_THAT(Inflations([](int, float x) { return x + 0.3f; }), refused);
  EXPECT_THAT(Inflations([](int k, float x) { return std::copysign(x, k % 3 - 0.5f); }), refused);
  EXPECT_THAT(Inflations([](int k, float) { return std::cos(0.7f * k); }), refused);
  EXPECT_THAT(Inflations([](int k, float x) { return k < 1000 ? x : k % 2 - 0.5f; }), refused);
}

TEST_F(Surveyed, RepeatedMagnitudesInflateTheEstimate) {
  const auto inflated = testing::Each(testing::AllOf(testing::Gt(8), testing::Lt(128)));
  EXPECT_THAT(Inflations([](int, float x) { return std::copysign(0.3f, x); }), inflated);
  EXPECT_THAT(Inflations([](int, float x) { return std::round(x * 2); }), inflated);
}

}  // namespace
}  // namespace lora::transforms
