#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

struct RepairSchedule {
  std::string name;
  std::string moves;  // After tile_blocks. $0 is the step.
  ir::Case values;
};

void PrintTo(const RepairSchedule& schedule, std::ostream* out) { *out << schedule.name; }

// So tight a tolerance marks about a twentieth of the outputs of unit inputs.
ir::Program Repaired(const ir::Program& root, int slots = 32) {
  return WithoutForecast(After(
      root,
      absl::Substitute(
          "split_precision(main, form=i8x6, rtol=20000, atol=1) repair(main, slots=$0)", slots)));
}

ir::Program ScheduleRepair(const ir::Program& program, const std::string& moves, int cols = 64) {
  return After(program,
               absl::Substitute("tile_blocks($0, m=256, n=$1)" + moves, "main_repair", cols), 90);
}

// Also checks that the exact step has not hidden the repair's work.
void ExpectSameRepair(const ir::Program& open, const std::string& moves, const ir::Case& values,
                      int cols = 64) {
  const ir::Tensors all =
      Must(ir::InterpretKeepingScratch(open, values, test::RandomInputs(open, values)));
  ASSERT_THAT(all.at("main_marked"), testing::Each(1));
  ASSERT_THAT(all.at("main_flagged"), testing::Each(0));
  const ir::Program scheduled = ScheduleRepair(open, moves, cols);
  EXPECT_TRUE(SameBits(open, scheduled, values));
  EXPECT_TRUE(SameBits(open, WithLowered(scheduled, "main_repair"), values));
}

class ListedKernels : public testing::TestWithParam<RepairSchedule> {};

TEST_P(ListedKernels, KeepTheBitsOfTheOpenRepair) {
  ExpectSameRepair(Repaired(OpenFusedLora()), GetParam().moves, GetParam().values);
}

constexpr char kUp[] = "tile_reduction($0, product=up, k=8)";
const ir::Sizes kTwoCells = {{"m", 260}, {"n", 68}, {"k", 100}};

INSTANTIATE_TEST_SUITE_P(
    Each, ListedKernels,
    testing::Values(
        RepairSchedule{"FromGlobalMemory",
                       absl::StrCat("deal_columns($0, together=1) tile_reduction($0, k=8)", kUp),
                       Ragged()},
        RepairSchedule{
            "PaddedThroughRegisters",
            absl::StrCat(
                "walk_blocks($0) deal_columns($0, together=4) tile_reduction($0)", kUp,
                "stage_shared($0) vectorize($0) pad($0, a=4) pipeline($0, copies=registers)"),
            Aligned(ir::kFma, kTwoCells)},
        RepairSchedule{"Staggered",
                       absl::StrCat("deal_columns($0) tile_reduction($0, k=32)", kUp,
                                    "stage_shared($0) vectorize($0, global=none) stagger($0)"),
                       Ragged(ir::kFma, {{"k", 64}})},
        RepairSchedule{
            "StaggeredAndPipelined",
            absl::StrCat("deal_columns($0) tile_reduction($0, k=32)", kUp,
                         "stage_shared($0) stage_shared($0, product=up) vectorize($0) stagger($0) "
                         "pipeline($0, stages=3) peel_edges($0)"),
            Aligned(ir::kFma, kTwoCells)},
        RepairSchedule{
            "StaggeredInChains",
            absl::StrCat(
                "deal_columns($0) split_chains($0, total=registers) tile_reduction($0, k=32)", kUp,
                "stage_shared($0) vectorize($0, global=none) stagger($0) pipeline($0, stages=4)"),
            WithChains(Ragged(ir::kFma, {{"k", 171}}), "main", {0, 13, 140})}),
    testing::PrintToStringParamName());

// The last warp's columns lie outside, so its lists are empty, and the others' differ.
TEST(ListedColumns, AreTradedAmongEightWarpsWithoutLosingOne) {
  ExpectSameRepair(Repaired(OpenFusedLora(), /*slots=*/64),
                   absl::StrCat("deal_columns($0, together=2) tile_reduction($0, k=8)", kUp),
                   Ragged(ir::kFma, {{"m", 64}, {"n", 220}, {"k", 100}}), /*cols=*/256);
}

// Here the tolerance marks a few rows of each panel.
ir::Program RepairedInPanels(const ir::Program& root, int slots = 64) {
  return WithoutForecast(
      After(root, absl::Substitute("split_precision(main, form=f16, rounding=away, rtol=150000, "
                                   "atol=1) repair(main, slots=$0)",
                                   slots)));
}

class PanelKernels : public testing::TestWithParam<RepairSchedule> {};

TEST_P(PanelKernels, KeepTheBitsOfTheOpenRepair) {
  ExpectSameRepair(RepairedInPanels(OpenFusedLora()), "deal_panels($0)" + GetParam().moves,
                   GetParam().values);
}

constexpr char kAway[] = "tensor_cores($0, rounding=away)";

INSTANTIATE_TEST_SUITE_P(
    Each, PanelKernels,
    testing::Values(
        RepairSchedule{"FromGlobalMemory", absl::StrCat(kAway, "tile_reduction($0, k=8)", kUp),
                       Ragged(ir::kTf32Away)},
        RepairSchedule{
            "Pipelined",
            absl::StrCat(
                kAway, "tile_reduction($0)", kUp,
                "stage_shared($0) stage_shared($0, product=up) vectorize($0) swizzle($0, a=4, b=8) "
                "pipeline($0, stages=3) peel_edges($0)"),
            Aligned(ir::kTf32Away, kTwoCells)},
        RepairSchedule{
            "InChainsWithSeamsAndThenFmas",
            absl::StrCat("tensor_cores($0, rounding=away, rest=fma) "
                         "split_chains($0, total=registers, seams=yes) tile_reduction($0)",
                         kUp, "stage_shared($0) pad($0, a=4, b=8) pipeline($0)"),
            WithArithmetic(WithChains(Ragged(ir::kTf32Away, {{"m", 200}, {"k", 91}}), "main",
                                      {0, 44}, {12, 59}),
                           "up", ir::kFma)}),
    testing::PrintToStringParamName());

TEST(Listed, UnpacksTheFastPathsWords) {
  for (const std::string along : {"k", "n"}) {
    const ir::Program open = WithoutForecast(After(
        OpenFusedLora(),
        "split_precision(main, form=f16_drift, rounding=away, rtol=50000, atol=1, b=" + along +
            ") repair(main, slots=64, operands=packed)"));
    ExpectSameRepair(
        open,
        absl::StrCat("deal_panels($0) tensor_cores($0, rest=away) tile_reduction($0)", kUp,
                     "stage_shared($0, b=", along,
                     ") vectorize($0, global=none) swizzle($0, a=4, b=4) pipeline($0, stages=3)"),
        Ragged(ir::kTf32Away, {{"m", 100}, {"k", 100}}));
  }
}

TEST(Listed, GathersFromCopiesThatAreMadeOnlyIfACellIsMarked) {
  const ir::Program open = Repaired(OpenFusedLora());
  const ir::Program packed = After(open, "pack_operands(main_repair, a=k)");
  EXPECT_THAT(ir::ToString(packed), HasSubstr("only where main_repair_any_flagged"));
  EXPECT_TRUE(SameBits(open, packed));
  ExpectSameRepair(packed,
                   absl::StrCat("deal_columns($0) tile_reduction($0, k=32)", kUp,
                                "stage_shared($0) vectorize($0, global=none) stagger($0)"),
                   Ragged());
}

TEST(Listed, LeavesABlockWithTooManyRowsInAPanelToTheExactStep) {
  const ir::Case values = Ragged(ir::kTf32Away, {{"m", 270}, {"n", 21}});
  const ir::Program open = RepairedInPanels(Gemm(), 16);
  const ir::Program lowered = WithLowered(
      ScheduleRepair(open,
                     absl::StrCat("deal_panels($0)", kAway, "tile_reduction($0) stage_shared($0)")),
      "main_repair");
  const ir::Tensors inputs = test::RandomInputs(open, values);
  const ir::Tensors all = Must(ir::InterpretKeepingScratch(lowered, values, inputs));
  EXPECT_THAT(all.at("main_flagged"), ElementsAre(1, 0));
  EXPECT_EQ(all.at("C"), Must(ir::Interpret(open, values, inputs)).at("C"));
}

TEST(Listed, GathersWhatTheEpilogueAdds) {
  ExpectSameRepair(Repaired(After(Biased(), "fuse(main)")),
                   "deal_columns($0) tile_reduction($0) stage_shared($0) vectorize($0)", Aligned());
}

TEST(Listed, LeavesABlockWithTooLongAListToTheExactStep) {
  const ir::Case values = Ragged(ir::kFma, {{"m", 290}, {"n", 70}});
  const ir::Program open = Repaired(Gemm(), 16);
  const ir::Program lowered = WithLowered(
      ScheduleRepair(open, "deal_columns($0) tile_reduction($0) stage_shared($0)"), "main_repair");
  const ir::Tensors inputs = test::RandomInputs(open, values);
  const ir::Tensors all = Must(ir::InterpretKeepingScratch(lowered, values, inputs));
  EXPECT_THAT(all.at("main_flagged"), ElementsAre(1, 0));
  EXPECT_EQ(all.at("C"), Must(ir::Interpret(open, values, inputs)).at("C"));
}

}  // namespace
}  // namespace lora::transforms
