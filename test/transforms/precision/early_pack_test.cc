#include "transforms/precision/early_pack.h"

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

constexpr char kGuessed[] = "split_precision(main, interval=64, b=k, scales=guessed)";

// Small inputs, whose every output the fast path has to get right by itself.
class EarlyPacked : public testing::Test {
 protected:
  static constexpr int kWidth = 9;

  void Draw(int depth) {
    values_ = Ragged(ir::kFma, {{"m", 6}, {"n", kWidth}, {"k", depth}});
    inputs_ = ScaledInputs(Gemm(), values_, 0.125);
  }

  // Whether the operands were packed again. The scans' kernels must give the same words.
  bool Misses() const {
    ir::Program split = WithoutToleranceCheck(After(Gemm(), kGuessed));
    const ir::Tensors all = Must(ir::InterpretKeepingScratch(split, values_, inputs_));
    EXPECT_LT(RelativeError(all, Must(ir::Interpret(Gemm(), values_, inputs_))), 3e-6);

    split.steps.resize(split.steps.size() - 2);
    split.outputs.clear();
    const ir::Tensors lowered = Must(ir::InterpretKeepingScratch(Lowered(split), values_, inputs_));
    for (const char* name : {"main_a_parts", "main_b_parts"})
      EXPECT_THAT(lowered.at(name),
                  testing::Pointwise(testing::NanSensitiveFloatEq(), all.at(name)));
    return all.at("main_missed")[0] != 0;
  }

  ir::Case values_;
  ir::Tensors inputs_;
};

TEST_F(EarlyPacked, NoiseIsPackedOnceAtAnyDepth) {
  for (const int depth : {5, 300, 8100}) {
    Draw(depth);
    EXPECT_FALSE(Misses()) << depth;
  }
}

TEST_F(EarlyPacked, AnOutlierWithinTheHeadroomIsNoMiss) {
  Draw(300);
  inputs_["A"][7] = 200;
  EXPECT_FALSE(Misses());
}

TEST_F(EarlyPacked, ALineFarAboveItsGuessIsPackedAgain) {
  Draw(300);
  inputs_["A"][7] = 1e6;
  EXPECT_TRUE(Misses());

  Draw(300);
  for (int k = 0; k < 290; ++k) inputs_["B"][k * kWidth + 2] = 0;
  EXPECT_TRUE(Misses());
}

TEST(EarlyPack, Refuses) {
  EXPECT_THAT(Try(Gemm(), "split_precision(main, scales=guessed)"), FailsWith("can guess"));
  EXPECT_THAT(Try(After(Gemm(), kGuessed), "predict(main)"), FailsWith("the scans pack"));
}

}  // namespace
}  // namespace lora::transforms
