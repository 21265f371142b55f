#include "transforms/precision/promote.h"

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Promote, SumsEachTileFromZero) {
  const ir::Program before = GemmUpTo("stage_registers");
  EXPECT_THAT(
      Diff(before, After(before, "promote(main)")),
      testing::AllOf(testing::ContainsRegex(R"(\+ +zero main_part)"),
                     testing::ContainsRegex(R"(\+ +matmul main_part \+= main_a, main_b)"),
                     testing::ContainsRegex(R"(\+ +map main_acc = main_acc \+ main_part)")));
}

TEST(Promote, KeepsTermsThatOneChainAbsorbs) {
  const ir::Program chain = GemmUpTo("stage_registers");
  const ir::Program blocked = Lowered(After(chain, "promote(main) pipeline(main, stages=3)"));
  const ir::Case values = Ragged(ir::kFma, {{"m", 1}, {"n", 1}, {"k", 32}});
  ir::Tensors inputs;
  for (const ir::Buffer& input : chain.inputs) inputs[input.name].assign(32, 1);
  inputs.begin()->second[0] = 0x1p24f;
  const auto sum = [&](const ir::Program& program) {
    return Must(ir::Interpret(program, values, inputs)).begin()->second[0];
  };
  EXPECT_EQ(sum(chain), 0x1p24f);
  EXPECT_EQ(sum(blocked), 0x1p24f + 24);
}

TEST(Promote, NamesWhatItCannotDo) {
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "promote(main)"),
              FailsWith("needs stage_registers first"));
  EXPECT_THAT(Try(GemmUpTo("pipeline"), "promote(main) prefetch(main)"),
              FailsWith("must come before promote"));
  EXPECT_THAT(Try(Gemm(), R"(split_precision(main, fallback=none) tile_blocks(main_fast)
                                promote(main_fast))"),
              FailsWith("promotes its own sums"));
}

}  // namespace
}  // namespace lora::transforms
