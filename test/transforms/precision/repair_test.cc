#include <algorithm>
#include <cmath>

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Repair, PutsTheStepItselfUnderTheMarks) {
  EXPECT_EQ(Diff(RepairUpTo("split_precision"), RepairUpTo("repair")), R"(
 scratch main_overflow[1, (n + 255) / 256]
+scratch main_marked[{256:0, (m + 255) / 256:(n + 255) / 256}, {256:0, (n + 255) / 256:1}]
 library main_clear {
   zero main_strip_tails
+  zero main_marked
 }
   register rate[(min(m, n) + 263) / 264 * 8, (n + 255) / 256]
-  let slots = 0
+  let slots = 32
   copy row_profile <- main_profiles'[n +: (min(m, n) + 263) / 264 * 8 by 132 run 4 < n + m, 0 +: (n + 255) / 256]
   register observed[1, (n + 255) / 256]
-  let slots = 0
+  let slots = 32
   zero expected
   copy C <- main_acc
-  reduce absmax main_flagged[0 +: m, 0 +: n] = isnan(main_acc)
+  reduce absmax main_marked[0 +: m, 0 +: n] = isnan(main_acc)
 }
+step main_repair {
+  only where main_marked[0 +: m, 0 +: n]
+  compact C slots 32 else main_flagged[0 +: m, 0 +: n]
+  matmul C = A, B order main
+}
 step main {
)");
}

// The contract's depth and its `unit` inputs, on fewer rows and columns.
TEST(Repair, IsWhatLetsUnitInputsPass) {
  const ir::Case values = Ragged(ir::kFma, {{"m", 128}, {"n", 192}, {"k", 4096}, {"r", 16}});
  const ir::Program repaired =
      After(OpenFusedLora(), "split_precision(main, form=i8x6) repair(main)");
  const ir::Tensors inputs = test::RandomInputs(Lora(), values);
  const ir::Tensors expected = Must(ir::Interpret(Lora(), values, inputs));
  const ir::Tensors unrepaired =
      Must(ir::Interpret(WithoutToleranceCheck(repaired), values, inputs));
  EXPECT_FALSE(Close(unrepaired, expected));

  const ir::Tensors all = Must(ir::InterpretKeepingScratch(repaired, values, inputs));
  EXPECT_TRUE(Close(all, expected));
  EXPECT_THAT(all.at("main_flagged"), ElementsAre(0));
  int changed = 0;
  for (size_t i = 0; i < expected.at("Y").size(); ++i) {
    if (all.at("Y")[i] == unrepaired.at("Y")[i]) continue;
    ++changed;
    EXPECT_EQ(all.at("Y")[i], expected.at("Y")[i]);
  }
  EXPECT_LT(changed, 128 * 192 / 40);
}

class RepairInTf32 : public testing::TestWithParam<bool> {};

// A whole cell's height, so that the lists are as long as at full size. The share of the outputs
// that are marked goes to --gtest_output=xml.
TEST_P(RepairInTf32, IsWhatLetsUnitInputsPass) {
  const int cols = FromEnvironment("LORA_TEST_SIDE", 48);
  ir::Case values = Ragged(ir::kTf32Away, {{"m", 256}, {"n", cols}, {"k", 4096}, {"r", 16}});
  values.cores = GetParam() ? ir::kAmpereCores : ir::kHopperCores;
  ir::Program repaired = After(OpenFusedLora(),
                               "split_precision(main, form=f16_drift, rounding=away) repair(main, "
                               "slots=64, operands=packed)");
  const ir::Tensors inputs = test::RandomInputs(Lora(), values);
  const ir::Tensors expected = Must(ir::Interpret(Lora(), values, inputs));
  const ir::Tensors all = Must(ir::InterpretKeepingScratch(repaired, values, inputs));
  EXPECT_TRUE(Close(all, expected));
  EXPECT_THAT(all.at("main_flagged"), testing::Each(0));

  repaired.steps.resize(repaired.steps.size() - 2);
  const std::vector<float> marks = Must(ir::Interpret(repaired, values, inputs)).at("Y");
  for (size_t i = 0; i < marks.size(); ++i) {
    if (std::isnan(marks[i])) {
      ASSERT_EQ(all.at("Y")[i], expected.at("Y")[i]);
    }
  }
  const double share =
      1.0 * std::ranges::count_if(marks, [](float y) { return std::isnan(y); }) / marks.size();
  RecordProperty("marked", std::to_string(share));
  EXPECT_GT(share, 0.002);
  EXPECT_LT(share, 0.008);
}

INSTANTIATE_TEST_SUITE_P(Each, RepairInTf32, testing::Bool(),
                         [](const auto& each) { return each.param ? "Ampere" : "Hopper"; });

// No tolerance is met, so every output is marked. The cells that go to the exact step, if one
// element of A and one of B are these.
std::vector<float> CellsLeftFromPackedWords(float a, float b) {
  const ir::Case values = Ragged(ir::kTf32Even, {{"m", 20}, {"n", 260}, {"k", 70}});
  ir::Tensors inputs = test::RandomInputs(Gemm(), values);
  inputs["A"][5] = a;
  inputs["B"].back() = b;
  const ir::Program repaired = WithoutForecast(
      After(Gemm(),
            "split_precision(main, form=f16_drift, rtol=0, atol=0) repair(main, operands=packed)"));
  const ir::Tensors all = Must(ir::InterpretKeepingScratch(repaired, values, inputs));
  EXPECT_THAT(all.at("C"), testing::Pointwise(testing::NanSensitiveFloatEq(),
                                              Must(ir::Interpret(Gemm(), values, inputs)).at("C")));
  return all.at("main_flagged");
}

TEST(Repair, ReadsPackedWordsOnlyWhereTheyHaveLostNoBit) {
  EXPECT_THAT(CellsLeftFromPackedWords(0, 1e-7), ElementsAre(0, 0));
  EXPECT_THAT(CellsLeftFromPackedWords(1e-9, 1), ElementsAre(1, 1));
  EXPECT_THAT(CellsLeftFromPackedWords(1, 1e-9), ElementsAre(0, 1));
  EXPECT_THAT(CellsLeftFromPackedWords(1, 1e10), ElementsAre(0, 1));
  EXPECT_THAT(CellsLeftFromPackedWords(1, NAN), ElementsAre(0, 1));
}

class RepairCells : public testing::Test {
 protected:
  static constexpr int kHeight = 260;
  static constexpr int kWidth = 300;
  static constexpr int kDepth = 40;

  // The cells, row after row, that were left to the exact step.
  std::vector<float> Overflow() const {
    const ir::Tensors all =
        Must(ir::InterpretKeepingScratch(WithoutForecast(RepairUpTo("repair")), values_, inputs_));
    const std::vector<float> expected = Must(ir::Interpret(Gemm(), values_, inputs_)).at("C");
    EXPECT_THAT(all.at("C"), testing::Pointwise(testing::NanSensitiveFloatNear(1e-4), expected));
    return all.at("main_flagged");
  }

  const ir::Case values_ = Ragged(ir::kFma, {{"m", kHeight}, {"n", kWidth}, {"k", kDepth}});
  ir::Tensors inputs_ = ScaledInputs(Gemm(), values_, 0.25);
};

TEST_F(RepairCells, TakeAsManyRowsThatAreNotFiniteAsThereAreSlots) {
  for (int row = 0; row < 32; ++row)
    inputs_["A"][row * kDepth + row] = row % 2 == 0 ? INFINITY : NAN;
  EXPECT_THAT(Overflow(), ElementsAre(0, 0, 0, 0));
  inputs_["A"][255 * kDepth] = -INFINITY;
  EXPECT_THAT(Overflow(), ElementsAre(1, 1, 0, 0));
}

TEST_F(RepairCells, WithAWholeColumnFlaggedGoToTheExactStep) {
  inputs_["B"].back() = INFINITY;
  EXPECT_THAT(Overflow(), ElementsAre(0, 1, 0, 0));
}

TEST(Repair, Refuses) {
  const ir::Program split = RepairUpTo("split_precision");
  EXPECT_THAT(Try(Gemm(), "repair(main)"), FailsWith("needs split_precision first"));
  EXPECT_THAT(Try(split, "repair(main, slots=24)"), FailsWith("a power of two from 16 to 64"));
  EXPECT_THAT(Try(split, "repair(main, operands=packed)"),
              FailsWith("only the words of f16_drift"));
  EXPECT_THAT(
      Try(Gemm(),
          "split_precision(main, form=f16_drift) repair(main, operands=packed) repair(main)"),
      FailsWith("right behind"));
  EXPECT_THAT(Try(split, "repair(main) repair(main)"), FailsWith("right behind"));
  EXPECT_THAT(Try(split, "repair(main) repair(main_repair)"), FailsWith("is a repair"));
  EXPECT_THAT(Try(Gemm(), "split_precision(main, form=f16) repair(main, slots=256)"),
              FailsWith("a power of two from 16 to 128"));
  EXPECT_THAT(Try(Gemm(), "split_precision(main, fallback=library) repair(main)"),
              FailsWith("is the library's"));
  EXPECT_THAT(Try(RepairUpTo("repair"), "tile_blocks(main_repair, m=128)"),
              FailsWith("whole cells, of 256 rows"));
}

TEST(Repair, IsOfferedBehindAFastPath) {
  EXPECT_THAT(Offered(RepairUpTo("split_precision"), "repair", {"main"}), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(Gemm(), "repair", {"main"}), IsEmpty());
}

TEST(Repair, IsOfferedForTensorCoresOnlyBehindTheDrift) {
  const ir::Program split = After(Gemm(), "split_precision(main, form=f16)");
  EXPECT_THAT(Offered(split, "repair", {"main"}, Large(ir::kTf32Even)), IsEmpty());
  const ir::Program drift = After(Gemm(), "split_precision(main, form=f16_drift)");
  EXPECT_THAT(Offered(drift, "repair", {"main"}, Large(ir::kTf32Even)),
              ElementsAre("slots=64, operands=packed"));
  EXPECT_THAT(
      Offered(drift, "repair", {"main"}, WithChains(Large(ir::kTf32Even), "main", {0}, {4})),
      ElementsAre("slots=64, operands=given"));
}

}  // namespace
}  // namespace lora::transforms
