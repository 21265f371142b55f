#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program Unpredicted() { return After(Gemm(), "split_precision(main)"); }

TEST(Predict, MasksThePackingAndPutsItBehindTheForecast) {
  const std::string text = ir::ToString(After(Unpredicted(), "predict(main)"));
  EXPECT_THAT(text, HasSubstr("step main_split_a {\n  only where main_enabled["));
  EXPECT_THAT(text, HasSubstr("step main_split_b {\n  only where main_enabled["));
  EXPECT_LT(text.find("step main_predict"), text.find("step main_split_a"));
}

TEST(Predict, SkipsTheFastPathOnlyOnLargeInputs) {
  const ir::Program predicted = After(Unpredicted(), "predict(main)");
  for (const float scale : {0.25f, 100.0f}) {
    const ir::Tensors inputs = ScaledInputs(Gemm(), Ragged(), scale);
    const ir::Tensors all = Must(ir::InterpretKeepingScratch(predicted, Ragged(), inputs));
    EXPECT_THAT(all.at("main_enabled"), ElementsAre(scale < 1 ? 1 : 0));
    EXPECT_THAT(all.at("main_flagged"), ElementsAre(scale < 1 ? 0 : 1));
    EXPECT_EQ(all.at("C"), Must(ir::Interpret(Unpredicted(), Ragged(), inputs)).at("C"));
  }
}

TEST(Predict, LeavesRoomForARepair) {
  const ir::Program repaired = After(Unpredicted(), "repair(main)");
  const ir::Program both = After(Unpredicted(), "predict(main) repair(main)");
  for (const float scale : {0.25f, 100.0f}) {
    const ir::Tensors inputs = ScaledInputs(Gemm(), Ragged(), scale);
    EXPECT_EQ(Must(ir::Interpret(both, Ragged(), inputs)),
              Must(ir::Interpret(repaired, Ragged(), inputs)));
  }
}

TEST(Predict, Refuses) {
  EXPECT_THAT(Try(Gemm(), "predict(main)"), FailsWith("needs split_precision first"));
  EXPECT_THAT(Try(Unpredicted(), "predict(main) predict(main)"), FailsWith("already predicted"));
  EXPECT_THAT(Try(Unpredicted(), "predict(main) predict(main_fast)"), FailsWith("right behind"));
  EXPECT_THAT(Try(Unpredicted(), "tile_blocks(main_fast, m=32) predict(main)"),
              FailsWith("must come before tile_blocks"));
  EXPECT_THAT(Try(RepairUpTo("repair"), "predict(main)"), FailsWith("right behind"));
  EXPECT_THAT(Try(RepairUpTo("repair"), "predict(main_repair)"), FailsWith("is a repair"));
}

TEST(Predict, IsTheOnlyChoiceBeforeARepair) {
  EXPECT_THAT(Offered(Unpredicted(), "predict", {"main"}), ElementsAre(""));
  EXPECT_THAT(Offered(RepairUpTo("repair"), "predict", {"main"}), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
