#include "transforms/precision/forecast.h"

#include <cmath>

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

// The contract's depth, on few outputs.
class Forecasted : public testing::Test {
 protected:
  static constexpr int kSide = 16;
  static constexpr int kDepth = 4096;

  // `reshape` takes the factors of a term on the diagonal, which start as normal draws.
  bool EnablesTheFastPath(const std::string& guard,
                          void (*reshape)(int k, float& a, float& b)) const {
    ir::Tensors inputs = test::RandomInputs(Gemm(), values_);
    for (int line = 0; line < kSide; ++line) {
      for (int k = 0; k < kDepth; ++k) {
        reshape(k, inputs["A"][line * kDepth + k], inputs["B"][k * kSide + line]);
      }
    }
    const ir::Program split = After(Gemm(), "split_precision(main) " + guard + "(main)");
    const ir::Tensors all = Must(ir::InterpretKeepingScratch(split, values_, inputs));
    const std::vector<float> expected = Must(ir::Interpret(Gemm(), values_, inputs)).at("C");
    const bool enabled = all.at("main_enabled")[0] != 0;
    if (enabled) {
      EXPECT_TRUE(Close(all, {{"C", expected}}));
    } else {
      EXPECT_THAT(all.at("C"), testing::Pointwise(testing::NanSensitiveFloatEq(), expected));
    }
    return enabled;
  }

 private:
  const ir::Case values_ = Ragged(ir::kFma, {{"m", kSide}, {"n", kSide}, {"k", kDepth}});
};

TEST_F(Forecasted, SmallNoiseEnablesTheFastPath) {
  for (const char* guard : {"predict", "repair"}) {
    EXPECT_TRUE(EnablesTheFastPath(guard, [](int, float& a, float&) { a /= 64; }));
  }
}

TEST_F(Forecasted, UnitNoiseNeedsARepair) {
  EXPECT_TRUE(EnablesTheFastPath("repair", [](int, float&, float&) {}));
  EXPECT_FALSE(EnablesTheFastPath("predict", [](int, float&, float&) {}));
}

// Without a low-rank term to spread them, one output in twenty is flagged.
TEST(Forecast, ARepairIsTriedOnUnitNoiseWhoseSampleMeetsSomeFlaggedOutputs) {
  const ir::Case values = Ragged(ir::kFma, {{"m", 800}, {"n", 800}, {"k", 4096}});
  ir::Program forecast = After(Gemm(), "split_precision(main) predict(main) repair(main)");
  forecast.steps.resize(9);
  forecast.outputs.clear();
  const ir::Tensors all =
      Must(ir::InterpretKeepingScratch(forecast, values, test::RandomInputs(Gemm(), values)));
  EXPECT_THAT(all.at("main_seen"), Contains(testing::Gt(0)));
  EXPECT_THAT(all.at("main_enabled"), ElementsAre(1));
}

TEST_F(Forecasted, ARepairIsNotTriedOnWhatWouldOverflowIt) {
  EXPECT_FALSE(
      EnablesTheFastPath("repair", [](int k, float&, float& b) { b *= k % 1000 == 0 ? 1e4 : 1; }));
  EXPECT_FALSE(
      EnablesTheFastPath("repair", [](int k, float& a, float&) { a = k == 9 ? INFINITY : a; }));
  EXPECT_FALSE(EnablesTheFastPath("repair", [](int k, float& a, float& b) {
    a = k % 2 == 0 ? 0.7f : -0.7f;
    b = 1.1f;
  }));
}

// Few outputs are flagged, but those fill whole columns.
TEST_F(Forecasted, ARepairIsNotTriedWhereRowsThatAreAlikeMayBeFlagged) {
  EXPECT_FALSE(
      EnablesTheFastPath("repair", [](int k, float& a, float&) { a = k % 2 == 0 ? 0.3f : 0.1f; }));
  EXPECT_TRUE(EnablesTheFastPath("repair",
                                 [](int k, float& a, float&) { a = k % 2 == 0 ? 0.03f : 0.01f; }));
}

// Whether the fast path runs if the low-rank term is `sign` times W X, once `reshape` has changed
// the normal draws in those two.
bool EnablesBesideItself(float sign, void (*reshape)(ir::Tensors& inputs)) {
  constexpr int kSide = 16;
  constexpr int kDepth = 4096;
  const ir::Case values =
      Ragged(ir::kFma, {{"m", kSide}, {"n", kSide}, {"k", kDepth}, {"r", kSide}});
  ir::Tensors inputs = test::RandomInputs(Lora(), values);
  reshape(inputs);
  for (int row = 0; row < kSide; ++row) {
    for (int i = 0; i < kSide; ++i) inputs["A"][row * kSide + i] = i == row ? sign : 0;
    for (int k = 0; k < kDepth; ++k) inputs["B"][k * kSide + row] = inputs["W"][row * kDepth + k];
  }
  const ir::Program split = After(OpenFusedLora(), "split_precision(main) repair(main)");
  return Must(ir::InterpretKeepingScratch(split, values, inputs)).at("main_enabled")[0] != 0;
}

// The usual output's error is just within atol, which is all the tolerance that zeros have.
TEST(Forecast, ARepairIsNotTriedWhereTheLowRankTermCancelsOutputsOfSomeSize) {
  const auto smaller = [](ir::Tensors& inputs) {
    for (float& weight : inputs["W"]) weight /= 8;
  };
  EXPECT_TRUE(EnablesBesideItself(1, smaller));
  EXPECT_FALSE(EnablesBesideItself(-1, smaller));
}

// Both terms are large, so it takes the sampled sum to see that.
TEST(Forecast, ARepairIsNotTriedWhereTheLowRankTermCancelsRowsThatAreNotNoise) {
  const auto positive = [](ir::Tensors& inputs) {
    for (float& weight : inputs["W"]) weight = std::abs(weight) / 6;
    for (float& x : inputs["X"]) x += 0.05f;
  };
  EXPECT_TRUE(EnablesBesideItself(1, positive));
  EXPECT_FALSE(EnablesBesideItself(-1, positive));
}

// Each line is noise, but the terms of the diagonal are not.
TEST_F(Forecasted, TheAuditSeesColumnsThatDependOnTheirRows) {
  EXPECT_FALSE(EnablesTheFastPath("repair", [](int, float& a, float& b) { b = a /= 64; }));
  EXPECT_FALSE(EnablesTheFastPath("repair", [](int k, float& a, float& b) {
    a /= 64;
    b = std::copysign(b, k % 2 == 0 ? a : -a);
  }));
}

}  // namespace
}  // namespace lora::transforms
