// A formula that reads `row` and `col`, through every pass that cuts or turns its tile.

#include "absl/strings/substitute.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program Causal() {
  return Must(ir::Parse(R"(program causal v1 (m, n, k, r)
    order main(m, k, n)
    order up(m, r, n)
    input Q[m, k]
    input K[k, n]
    input A[m, r]
    input T[r, n]
    output Y[m, n]
    output total[m:1, n:0]
    scratch S[m, n]
    scratch AT[m, n]
    step main {
      matmul S = Q, K order main
    }
    step up {
      matmul AT = A, T order up
    }
    step mask {
      map Y = select(float(col) <= float(row), S + AT, float(row) - 2 * float(col))
    }
    step sum {
      reduce add total = Y * float(col) + float(row)
    })"));
}

ir::Case Shaped(int m, int n, ir::Arithmetic arithmetic = ir::kFma) {
  return {
      {{"m", m}, {"n", n}, {"k", 4}, {"r", 4}},
      {{"main", ir::Order::OneChain(arithmetic, 4)}, {"up", ir::Order::OneChain(arithmetic, 4)}}};
}

TEST(Coordinates, CountFromTheOutputsCorner) {
  const ir::Tensors inputs = {{"Q", std::vector(8, 1.0f)},
                              {"K", std::vector(12, 1.0f)},
                              {"A", std::vector(8, 0.0f)},
                              {"T", std::vector(12, 0.0f)}};
  ir::Tensors outputs = Must(ir::Interpret(Causal(), Shaped(2, 3), inputs));
  EXPECT_THAT(outputs["Y"], ElementsAre(4, -2, -4, 4, 4, -3));
  EXPECT_THAT(outputs["total"], ElementsAre(-10, 1));
}

TEST(Coordinates, SurviveTheDefaultSchedules) {
  EXPECT_TRUE(SameBits(Causal(), Lowered(Causal()), Shaped(19, 70)));
}

TEST(Coordinates, SurviveAnEpilogueThatIsTransposedAndSliced) {
  // A transposed result is not stored in vectors.
  for (const auto& [turn, widen] : {std::pair{"", "vectorize(main)"}, {"transpose(main)", ""}}) {
    for (const char* of : {"rows", "columns"}) {
      const ir::Program program = After(Causal(), absl::Substitute(R"(fuse(main) fuse(up) $0
          tile_blocks(main, m=32, n=64) walk_blocks(main) tile_warps(main, m=32, n=32)
          tensor_cores(main) slice_epilogue(main, of=$1) tile_reduction(main)
          tile_reduction(main, product=up) stage_registers(main) stage_registers(main, product=up)
          $2)",
                                                                   turn, of, widen));
      const ir::Case values = Shaped(72, 76, ir::kTf32Even);
      EXPECT_TRUE(SameBits(Causal(), program, values)) << turn << of;
      EXPECT_TRUE(SameBits(Causal(), Lowered(program), values)) << turn << of;
    }
  }
}

}  // namespace
}  // namespace lora::transforms
