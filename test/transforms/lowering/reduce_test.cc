#include <algorithm>
#include <cmath>

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program Softmax() { return Must(ir::Parse(test::kRowSoftmax)); }

ir::Case Shaped(int m, int n) { return {{{"m", m}, {"n", n}}}; }

TEST(Reduce, GivesARowSoftmax) {
  const ir::Case values = Shaped(5, 70);
  ir::Tensors inputs = ScaledInputs(Softmax(), values, 10);
  for (float& x : inputs["X"]) x -= 200;  // Below the zeros that lie beyond a row's end.
  const std::vector<float> y = Must(ir::Interpret(Softmax(), values, inputs))["Y"];
  for (int row = 0; row < 5; ++row) {
    const std::span<const float> x(&inputs["X"][row * 70], 70);
    double total = 0;
    for (const double each : x) total += std::exp(each);
    for (int i = 0; i < 70; ++i) EXPECT_NEAR(y[row * 70 + i], std::exp(double{x[i]}) / total, 1e-6);
  }
  EXPECT_THAT(ir::Interpret(Lowered(Softmax()), values, inputs),
              test::SameBitsAs(ir::Tensors{{"Y", y}}));
}

TEST(Reduce, KeepsItsBitsUnderAnyTiling) {
  for (const char* trace : {"", "tile_blocks(top, m=1) tile_blocks(total, m=7)"}) {
    const ir::Program tiled = After(Softmax(), trace);
    for (const int n : {1, 31, 32, 333}) {
      EXPECT_TRUE(SameBits(Softmax(), tiled, Shaped(9, n)));
      EXPECT_TRUE(SameBits(Softmax(), Lowered(tiled), Shaped(9, n)));
    }
  }
}

TEST(Reduce, FoldsColumnsTooAndTakesInAMap) {
  const ir::Program root = Must(ir::Parse(R"(program norms v1 (m, n)
    input X[m, n] bf16
    output Y[m:0, n:1]
    scratch squares[m, n]
    step square {
      map squares = X * X
    }
    step sum {
      reduce add Y = squares + 1
    })"));
  const ir::Program fused = After(root, "fuse(square)");
  EXPECT_EQ(fused.steps.size(), 1);
  EXPECT_TRUE(SameBits(root, Lowered(fused), Shaped(45, 6)));
  EXPECT_THAT(Must(ir::Interpret(root, Shaped(2, 2), {{"X", {1, 2, 3, 4}}}))["Y"],
              ElementsAre(12, 22));
}

TEST(Reduce, KeepsItsBitsWhereLanesTakeNeighbouringColumns) {
  const ir::Program root = Must(ir::Parse(R"(program totals v1 (m, n)
    input X[m, n]
    output Y[m:0, n:1]
    step sum {
      reduce add Y = X
    })"));
  for (const auto& [lines, warps] : {std::pair{32, 4}, {4, 1}, {6, 3}, {3, 3}}) {
    const ir::Program tiled = After(root, "tile_blocks(sum, n=" + std::to_string(lines) + ")");
    EXPECT_EQ(tiled.steps[0].warps, warps);
    EXPECT_TRUE(SameBits(root, Lowered(tiled), Shaped(601, 37)));
  }
}

TEST(Reduce, HasNothingToTune) {
  EXPECT_THAT(Offered(Softmax(), "tile_blocks", {"top"}), IsEmpty());
  EXPECT_THAT(Offered(Softmax(), "tile_blocks", {"scale"}), Not(IsEmpty()));
  EXPECT_THAT(Try(Softmax(), "tile_blocks(top, m=64)"), FailsWith("a block has at most 32"));
  EXPECT_THAT(Try(Softmax(), "tile_blocks(top, m=4) vectorize(top)"),
              FailsWith("no access can be widened"));
  EXPECT_THAT(Try(Softmax(), "fuse(total)"),
              FailsWith("a reduction must end before `sums` is read"));
}

}  // namespace
}  // namespace lora::transforms
