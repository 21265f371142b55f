#include <array>
#include <cmath>

#include "ir/text/print.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Case SmallSum() { return Ragged(ir::kFma, {{"m", 37}, {"n", 45}, {"k", 300}}); }

TEST(MoveSum, SumsTheOperandAndTheOffsetApart) {
  const std::string text = ToString(After(Reduced("add", "(AB - bias) / 2"), "move_sum(sum)"));
  EXPECT_THAT(text, HasSubstr("reduce add sum_operand[0 +: k, 0 +: n] = B / 2\n"));
  EXPECT_THAT(text, HasSubstr("reduce add sum_offsets[0 +: m, 0 +: n] = -bias / 2\n"));
  EXPECT_THAT(text, Not(HasSubstr("scratch AB")));
}

TEST(MoveSum, KeepsTheResultWithoutRunningTheGemm) {
  for (const auto& [formula, axis] : {std::pair{"AB", ir::kCols},
                                      {"AB", ir::kRows},
                                      {"3 - (AB + bias) / 7", ir::kRows},
                                      {"exp(bias) * -(AB + 1) + AB / 4", ir::kCols}}) {
    const ir::Program root = Reduced("add", formula, axis);
    const ir::Program moved = After(root, "move_sum(sum)");
    const ir::Tensors inputs = test::RandomInputs(root, SmallSum());
    EXPECT_LT(RelativeError(Must(ir::Interpret(moved, SmallSum(), inputs)),
                            Must(ir::Interpret(root, SmallSum(), inputs))),
              1e-6)
        << formula;
    EXPECT_THAT(Must(ir::InterpretKeepingScratch(moved, SmallSum(), inputs)).at("sum_doubtful"),
                ElementsAre(0));
    EXPECT_TRUE(SameBits(moved, Lowered(moved), SmallSum())) << formula;
  }
}

TEST(MoveSum, RunsTheGemmIfTheOperandsSumIsOutOfRange) {
  const ir::Program root = Reduced("add", "AB * bias");
  for (const auto& [a_scale, b_scale, factor] :
       {std::array{1e-30f, 5e37f, 1.0f}, {1e25f, 1e-25f, 1e-22f}, {1e30f, 1e-25f, 1e-18f}}) {
    ir::Tensors inputs = test::RandomInputs(root, SmallSum());
    for (float& a : inputs["A"]) a *= a_scale;
    for (float& b : inputs["B"]) b = std::abs(b) * b_scale;
    inputs["bias"].assign(inputs["bias"].size(), factor);
    const ir::Program lowered = Lowered(After(root, "move_sum(sum)"));
    EXPECT_LT(RelativeError(Must(ir::Interpret(lowered, SmallSum(), inputs)),
                            Must(ir::Interpret(root, SmallSum(), inputs))),
              1e-6)
        << a_scale;
  }
}

TEST(MoveSum, RunsTheGemmIfTheOffsetCancelsIt) {
  const ir::Program root = Reduced("add", "AB - bias");
  ir::Tensors inputs = test::RandomInputs(root, SmallSum());
  inputs["A"].assign(inputs["A"].size(), 1);
  inputs["B"].assign(inputs["B"].size(), 1 + 0x1p-10f);
  inputs["bias"].assign(inputs["bias"].size(), 300);
  const ir::Tensors found =
      Must(ir::InterpretKeepingScratch(After(root, "move_sum(sum)"), SmallSum(), inputs));
  EXPECT_THAT(found.at("sum_doubtful"), ElementsAre(1));
  EXPECT_THAT(found.at("Y"), testing::Each(45 * 300 * 0x1p-10f));
}

TEST(MoveSum, GivesNanWhereInfinitiesOfBothSignsMeet) {
  const ir::Program root = Reduced("add", "AB");
  ir::Tensors inputs = test::RandomInputs(root, SmallSum());
  inputs["A"][0] = INFINITY;
  const std::vector<float> y =
      Must(ir::Interpret(Lowered(After(root, "move_sum(sum)")), SmallSum(), inputs))["Y"];
  EXPECT_TRUE(std::isnan(y[0]));
  EXPECT_TRUE(std::isfinite(y[1]));
}

TEST(MoveSum, IsTheLikeliestMoveWhereOrdersAreFree) {
  EXPECT_EQ(Likeliest(Reduced("add", "AB + bias"), Large(), kSm90a, {.by_norm = true}),
            "move_sum(sum)");
  EXPECT_THAT(Offered(Reduced("add", "AB"), "move_sum", {"sum"}, Large(), 86, kAllclose),
              IsEmpty());
}

TEST(MoveSum, Refuses) {
  for (const char* formula : {"AB * AB", "1 / AB", "max(AB, 0)", "AB + float(row)"})
    EXPECT_THAT(Try(Reduced("add", formula), "move_sum(sum)"), FailsWith("not affine")) << formula;
  EXPECT_THAT(Try(Reduced("max", "AB"), "move_sum(sum)"), FailsWith("is no sum"));
  EXPECT_THAT(Try(Reduced("add", "AB * bias", ir::kRows), "move_sum(sum)"),
              FailsWith("the factor `bias` differs"));
  EXPECT_THAT(Try(Reduced("add", "AB"), "library(main) move_sum(sum)"), FailsWith("a plain GEMM"));
}

}  // namespace
}  // namespace lora::transforms
