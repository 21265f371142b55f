// mcts_cli on a problem from a file.

#include "absl/strings/str_replace.h"
#include "ir/problem/file.h"
#include "mcts/cli/flags.h"
#include "mcts/store/merit.h"
#include "test/mcts/cli/cli_process.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using test::Must;
using testing::HasSubstr;

constexpr char kGeluFile[] = LORA_SOURCE_DIR "/examples/gemm_bias_gelu.ir";
constexpr char kSoftmaxFile[] = LORA_SOURCE_DIR "/examples/gemm_softmax.ir";

using ProgramCliTest = test::CliProcessTest;

TEST(ProgramFlagsTest, OnlyWhatChangesTheProblemChangesItsId) {
  const std::string text = Must(ReadFile(kGeluFile));
  const auto id_with = [&](const char* from, const char* to) {
    return IdOf(Must(ir::ParseProblem(absl::StrReplaceAll(text, {{from, to}}), "f")));
  };
  const std::string id = IdOf(Must(ParseFlags({"--program", kGeluFile})).problem);
  EXPECT_THAT(id, HasSubstr("gemm_bias_gelu"));
  EXPECT_EQ(id_with("\n", " // A comment.\n"), id);
  EXPECT_EQ(id_with("rtol 1e-4", "rtol 0"), id);
  EXPECT_NE(id_with("0.5 *", "0.25 *"), id);
  EXPECT_NE(id_with("k = 1024", "k = 512"), id);
  EXPECT_NE(id_with("bias normal", "bias uniform"), id);
}

TEST(ProgramFlagsTest, NameWhatIsWrong) {
  EXPECT_THAT(ParseFlags({"--program", "/no/such.ir"}), FailsWith("cannot read /no/such.ir"));
  EXPECT_THAT(ParseFlags({"--program", LORA_SOURCE_DIR "/run.sh"}),
              FailsWith("run.sh:1:1: expected `program`"));
  EXPECT_THAT(ParseFlags({"--program", "/dev/zero"}), FailsWith("the limit of 65536 bytes"));
  EXPECT_THAT(ParseFlags({"--program", kGeluFile, "--bias"}), FailsWith("the flags of a layer"));
  EXPECT_THAT(ParseFlags({"--program", kGeluFile, "--reward", "milestone"}),
              FailsWith("needs --compiled-speedup"));
  EXPECT_EQ(Must(ParseFlags({"--rtol", "0.5", "--program", kGeluFile})).problem.rtol, 0.5);
}

TEST_F(ProgramCliTest, TheDumpedDefaultIsTheDefault) {
  ASSERT_EQ(Start("--dump-ir >lora.ir").Wait(), kSucceeded);
  ASSERT_EQ(Start("--program lora.ir --dump-ir >again.ir").Wait(), kSucceeded);
  EXPECT_EQ(Read("again.ir"), Read("lora.ir"));
  ASSERT_EQ(Start("--apply 'library(down)' >default.cu").Wait(), kSucceeded);
  ASSERT_EQ(Start("--apply 'library(down)' --program lora.ir >given.cu").Wait(), kSucceeded);
  EXPECT_EQ(Read("given.cu"), Read("default.cu"));  // Their records too.
}

TEST_F(ProgramCliTest, EachExampleIsSearchedCheckedAndEmitted) {
  for (const auto& [file, out, function] :
       {std::tuple{kGeluFile, "optimized_gemm_bias_gelu.cu", "erff("},
        std::tuple{kSoftmaxFile, "optimized_gemm_softmax.cu", "expf("}}) {
    test::CliProcess search = Start(absl::StrCat(
        "--program ", file, " --arch sm_90a --sizes 4096 --mode fp32 --no-library --trials 1"));
    ASSERT_EQ(search.Wait(), kSucceeded) << search.Output();
    ASSERT_EQ(Trials().size(), 1);
    EXPECT_EQ(Trials()[0].verdict, "passed") << Trials()[0].detail;
    EXPECT_THAT(Read(out), testing::AllOf(HasSubstr("(generated)"), HasSubstr(function)));
  }
  EXPECT_FALSE(exists(folder_ / kOut));

  EXPECT_EQ(Start(absl::StrCat("--report --program ", kSoftmaxFile)).Wait(), kSucceeded);
  test::CliProcess of_another = Start(absl::StrCat("--report --program ", kGeluFile));
  EXPECT_EQ(of_another.Wait(), kFailed);
  EXPECT_THAT(of_another.Output(), HasSubstr("another problem; give --program (gemm_softmax, "));
}

}  // namespace
}  // namespace lora::mcts
