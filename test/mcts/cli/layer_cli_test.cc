// mcts_cli on a layer.

#include "mcts/cli/flags.h"
#include "mcts/store/merit.h"
#include "test/mcts/cli/cli_process.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using test::Must;
using testing::HasSubstr;
using testing::Not;

absl::StatusOr<Flags> ParseLayerFlags(std::vector<std::string> more) {
  more.insert(more.begin(), {"--in-features", "64", "--out-features", "32"});
  return ParseFlags(more);
}

TEST(LayerFlagsTest, StateTheProblem) {
  const Flags flags =
      Must(ParseLayerFlags({"--tokens", "100-200", "--rank", "4", "--scale", "-0.25", "--bias",
                            "--layout", "transposed", "--dtype", "fp16"}));
  EXPECT_EQ(IdOf(flags.problem),
            "--in-features 64 --out-features 32 --tokens 100-200 --rank 4 --scale -0.25 --bias "
            "--layout transposed --dtype fp16");
  EXPECT_THAT(flags.problem.quoted_d, testing::ElementsAre(100, 200));
  EXPECT_THAT(flags.modes, testing::ElementsAre(profiler::MathMode::kFp32));
  EXPECT_EQ(IdOf(Must(ParseFlags({})).problem), "");
}

TEST(LayerFlagsTest, NameWhatIsWrong) {
  const std::pair<std::vector<std::string>, std::string> mistakes[] = {
      {{"--tokens", "9-3"}, "--tokens: `3` is not a whole number from 9"},
      {{"--tokens", "-3"}, "--tokens: `-3`"},
      {{"--rank", "0"}, "--rank: `0`"},
      {{"--scale", "1e99"}, "not a finite number"},
      {{"--dtype", "int8"}, "not one of fp32, bf16, fp16"},
      {{"--layout", "rows"}, "not one of linear, transposed"},
      {{"--tokens", "1000000", "--in-features", "2000"}, "2000 x 1000000 has over 2^30"},
      {{"--sizes", "64"}, "--tokens, not --sizes"},
      {{"--rtol", "0.1"}, "a bound on its error"},
      {{"--dtype", "bf16", "--mode", "tf32"}, "needs --dtype fp32"},
      {{"--adapter", "up", "--dtype", "bf16"}, "needs --apply, without --measure"},
      {{"--adapter", "up", "--apply", "tile_blocks(up)"}, "needs a 16-bit --dtype"},
      {{"--adapter", "main", "--float32-adapters"}, "needs --adapter project or gradient"},
      {{"--dropout"}, "needs --adapter main, project, gradient or up"},
      {{"--adapter", "main", "--dropout"}, "needs --apply, without --measure"},
      {{"--reward", "milestone"}, "needs --compiled-speedup"},
      {{"--apply", "fuse(main)", "--apply", "fuse(up)"}, "holds one plan"},
  };
  for (const auto& [arguments, message] : mistakes)
    EXPECT_THAT(ParseLayerFlags(arguments), FailsWith(message));
  EXPECT_THAT(ParseFlags({"--rank", "8"}), FailsWith("needs --in-features and --out-features"));
}

using LayerCliTest = test::CliProcessTest;

TEST_F(LayerCliTest, ASearchLeavesOnePlanAndAReportOfThatLayer) {
  const std::string layer =
      "--in-features 512 --out-features 1024 --tokens 300-4096 --scale 2 --bias --dtype bf16";
  test::CliProcess search = Start(layer + " --arch sm_90a --no-library --trials 2");
  ASSERT_EQ(search.Wait(), kSucceeded) << search.Output();
  ASSERT_EQ(Trials().size(), 2);
  for (const JournalEntry& trial : Trials()) {
    EXPECT_EQ(trial.verdict, "passed") << trial.detail;
    EXPECT_EQ(trial.timings.size(), 2);
  }
  EXPECT_THAT(
      Read("lora_layer.cu"),
      testing::AllOf(HasSubstr("Plan bf16_layer_sm90a (generated)"), HasSubstr(".bf16.bf16"),
                     HasSubstr("lora_plan()"), Not(HasSubstr("ATen"))));
  EXPECT_FALSE(exists(folder_ / kOut));

  EXPECT_EQ(Start(layer + " --report").Wait(), kSucceeded);
  test::CliProcess of_another = Start("--report");
  EXPECT_EQ(of_another.Wait(), kFailed);
  EXPECT_THAT(of_another.Output(), HasSubstr("another problem; give --in-features 512"));
}

}  // namespace
}  // namespace lora::mcts
