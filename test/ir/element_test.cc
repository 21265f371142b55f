#include "ir/element.h"

#include <gtest/gtest.h>

#include <cmath>

#include "ir/problem/layer.h"
#include "ir/problem/problem.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::Must;

TEST(Element, RoundsToNearestWithTiesToEven) {
  EXPECT_EQ(RoundTo(ElementType::kBf16, 1 + 0x1p-8), 1);
  EXPECT_EQ(RoundTo(ElementType::kBf16, 1 + 0x3p-8), 1 + 0x1p-6);
  EXPECT_EQ(RoundTo(ElementType::kBf16, 0x1.ffp127), INFINITY);
  EXPECT_EQ(RoundTo(ElementType::kF16, 1 + 0x1p-11), 1);
  EXPECT_EQ(RoundTo(ElementType::kF16, 0x3p-25), 0x1p-23);
  EXPECT_EQ(RoundTo(ElementType::kF16, 65519), 65504);
  EXPECT_EQ(RoundTo(ElementType::kF16, -65520), -INFINITY);
  EXPECT_EQ(RoundTo(ElementType::kF32, 1 + 0x1p-23), 1 + 0x1p-23);
}

TEST(Element, ALayersRootComputesTheLayer) {
  const Problem problem = LayerProblem({.in_features = 2,
                                        .out_features = 2,
                                        .rank = 1,
                                        .scale = 0.5,
                                        .bias = true,
                                        .type = ElementType::kBf16});
  const Tensors inputs = {{"X", {1, 2}}, {"D", {0, 4}},     {"W", {1, 10, 100, 79}},
                          {"A", {7, 3}}, {"B", {1, 0.125}}, {"bias", {0.5, 0}}};
  const Tensors outputs = Must(
      Interpret(problem.root, Must(problem.FreeCase(problem.SizesAt(1), /*tf32=*/false)), inputs));
  EXPECT_THAT(outputs.at("T"), testing::ElementsAre(6));
  EXPECT_THAT(outputs.at("Y"), testing::ElementsAre(27.5, 258));  // 258.75 has too many bits.
}

TEST(Element, TypesAndScalesSurviveTheText) {
  for (const float scale : {0.1f, -3.0f, 1e-20f, 4e30f}) {
    const Program root = LayerProblem({.scale = scale, .type = ElementType::kF16}).root;
    EXPECT_EQ(Must(Parse(ToString(root))), root);
  }
}

TEST(Element, OnlyAThreadsOwnCopyConverts) {
  const Program program = Must(Parse(R"(program p v1 (m)
input X[m, 8] bf16
output Y[m, 8]
kernel main {
  shared s[1, 8]
  for i < m blocks {
    copy s <- X[i +: 1, 0 +: 8] async
  }
}
)"));
  EXPECT_THAT(Interpret(program, {{{"m", 1}}}, {}),
              FailsWith("only a thread's own copy can convert X"));
}

}  // namespace
}  // namespace lora::ir
