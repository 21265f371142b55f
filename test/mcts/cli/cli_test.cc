// The flags, and the program itself with no GPU in sight.

#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mcts/cli/flags.h"
#include "mcts/store/files.h"
#include "mcts/store/merit.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;
using testing::HasSubstr;

TEST(FlagsTest, TakesValuesEitherWayAndAnOptionalOneOnlyAfterEquals) {
  const Flags flags = Must(ParseFlags({"--dump-tree", "--seed", "3", "--budget=1m30s", "--sizes",
                                       "4096,17,4096", "--arch", "sm_90", "--no-library"}));
  EXPECT_EQ(flags.dump_tree, TreeFormat::kText);
  EXPECT_EQ(flags.search.seed, 3);
  EXPECT_EQ(flags.budget, absl::Seconds(90));
  EXPECT_THAT(flags.sizes, testing::ElementsAre(17, 4096));
  EXPECT_EQ(flags.target.value_or(ir::Target()).arch, 90);
  EXPECT_TRUE(flags.no_library);
  EXPECT_EQ(Must(ParseFlags({"--dump-tree=dot"})).dump_tree, TreeFormat::kDot);
}

TEST(FlagsTest, SetsTheProblemsTolerances) {
  const auto tolerances = [](std::vector<std::string> arguments) {
    const ir::Problem problem = Must(ParseFlags(std::move(arguments))).problem;
    return std::pair(problem.rtol, problem.atol);
  };
  EXPECT_EQ(tolerances({"--accuracy", "allclose"}), std::pair(1e-4, 1e-4));
  EXPECT_EQ(tolerances({"--atol", "0.01"}), std::pair(1e-4, 0.01));
  EXPECT_EQ(tolerances({"--accuracy", "exact"}), std::pair(0.0, 0.0));
}

TEST(FlagsTest, NamesWhatIsWrong) {
  const std::pair<std::vector<std::string>, std::string> mistakes[] = {
      {{"--bogus"}, "unknown flag `--bogus`"},
      {{"-x"}, "unknown flag `-x`"},
      {{"--bud", "1s"}, "did you mean --budget?"},
      {{"--seed"}, "--seed needs a value"},
      {{"--seed", "-1"}, "--seed: `-1`"},
      {{"--no-library=1"}, "takes no value"},
      {{"--dump-tree", "dot"}, "unexpected argument `dot`"},
      {{"--", "more"}, "unexpected argument"},
      {{"--dump-tree=svg"}, "--dump-tree: `svg`"},
      {{"--budget", "90"}, "--budget: `90`"},
      {{"--budget", "-4m"}, "--budget: `-4m`"},
      {{"--strategy", "best"}, "`best` is not one of mcts, random, greedy, beam"},
      {{"--warm-start", "/no/journal"}, "--warm-start: `/no/journal` does not exist"},
      {{"--subspace", LORA_SOURCE_DIR "/run.sh"}, "run.sh:8: "},
      {{"--seeds", "3"}, "--seeds needs --replay or --study"},
      {{"--study", "--strategy", "beam"}, "--strategy cannot go with --study"},
      {{"--study", "--out", "x.cu"}, "--out cannot go with --study"},
      {{"--cold-start", "--warm-start", "."}, "--cold-start cannot go with --warm-start"},
      {{"--replay", ".", "--budget", "1s"}, "--budget cannot go with --replay"},
      {{"--compiled-speedup", "1"}, "needs --reward milestone"},
      {{"--trials", "0"}, "--trials: `0`"},
      {{"--sizes", "4096,,3"}, "--sizes: ``"},
      {{"--mode", "fp16"}, "--mode: `fp16`"},
      {{"--accuracy", "rough"}, "--accuracy: `rough`"},
      {{"--rtol", "nan"}, "--rtol: `nan`"},
      {{"--rtol", "-1e-4"}, "--rtol: `-1e-4`"},
      {{"--atol", "inf"}, "--atol: `inf`"},
      {{"--atol=0.1", "--accuracy=exact"}, "--atol cannot go with --accuracy exact"},
      {{"--arch", "sm_1"}, "--arch: "},
      {{"--out", "."}, "--out: `.`"},
      {{"--work-dir="}, "--work-dir: ``"},
      {{"--apply", "tile(main"}, "--apply: "},
      {{"--apply", "@no-such-file"}, "cannot read no-such-file"},
      {{"--subspace", "/dev/zero"}, "/dev/zero is larger than the limit"},
      {{"--apply", "@/dev/zero"}, "/dev/zero is larger than the limit of 4194304 bytes"},
      {{"--report", "--budget=4m"}, "--budget cannot go with --report"},
      {{"--report", "--apply="}, "--apply cannot go with --report"},
      {{"--from="}, "--from: the trace has no move"},
      {{"--from", "hurry(main)"}, "--from: hurry(main): there is no pass"},
      {{"--from", "fuse(up)", "--from", "fuse(main)"}, "starts from one trace"},
      {{"--from", "fuse(up)", "--apply="}, "--from cannot go with --apply"},
      {{"--serve", "--trials=3"}, "--trials cannot go with --serve"},
      {{"--examples=.", "--report"}, "--report cannot go with --examples"},
      {{"--measure"}, "--measure needs --apply"},
      {{"--apply=", "--trials=3"}, "--trials cannot go with --apply"},
  };
  for (const auto& [arguments, words] : mistakes) {
    EXPECT_THAT(ParseFlags(arguments), FailsWith(words)) << absl::StrJoin(arguments, " ");
  }
}

class CliTest : public testing::Test {
 protected:
  // Runs in the test's folder, and returns the exit status.
  int Run(const std::string& flags) {
    const int status = std::system(absl::StrCat("cd '", folder_.path().string(),
                                                "' && CUDA_VISIBLE_DEVICES= '" LORA_MCTS_CLI "' ",
                                                flags, " >stdout 2>stderr")
                                       .c_str());
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }
  std::string Read(const std::string& name) const { return Must(ReadFile(folder_ / name)); }

  test::TemporaryFolder folder_;
};

TEST_F(CliTest, ABadFlagOrTraceGetsOneLine) {
  for (const char* flags : {"--check-flags --frobnicate", "--apply 'frobnicate(main)'"}) {
    EXPECT_NE(Run(flags), 0);
    const std::string error = Read("stderr");
    EXPECT_THAT(error, HasSubstr("frobnicate"));
    EXPECT_EQ(std::count(error.begin(), error.end(), '\n'), 1);
    EXPECT_EQ(Read("stdout"), "");
  }
}

TEST_F(CliTest, ARefusedTraceIsNamedByFileAndLine) {
  ASSERT_THAT(ReplaceFile(folder_ / "traces", "library(down)\n\nlibrary(dwon)\n"), IsOk());
  for (const char* flags : {"--apply @traces", "--apply @traces --dump-ir"}) {
    EXPECT_EQ(Run(flags), 1);
    EXPECT_THAT(Read("stderr"), HasSubstr("traces:3: library(dwon)"));
  }
}

TEST_F(CliTest, AnEmptyTraceReplacesNoFile) {
  ASSERT_THAT(ReplaceFile(folder_ / "tuned.cu", "tuned"), IsOk());
  for (const char* trace : {"''", "' ; '", "'# none'"}) {
    EXPECT_EQ(Run(absl::StrCat("--out tuned.cu --apply ", trace)), 2) << trace;
    EXPECT_EQ(Read("tuned.cu"), "tuned");
  }
  EXPECT_EQ(Run("--out new.cu --apply ''"), 0);
}

TEST_F(CliTest, AnAppliedGuardMeetsTheFlagsAndGoesIntoTheRecord) {
  const std::string apply = R"( --out applied.cu --apply 'library(down); fuse(main); fuse(up);
      split_precision(main, rtol=1000000); tile_blocks(main_fast, m=32, n=32);
      tile_warps(main_fast, m=16, n=32); tensor_cores(main_fast); tile_reduction(main_fast, k=32);
      tile_reduction(main_fast, product=up); stage_shared(main_fast);
      stage_shared(main_fast, product=up); stage_registers(main_fast);
      stage_registers(main_fast, product=up)')";
  for (const char* tighter : {"--rtol 1e-4", "--atol 1e-5", "--accuracy exact"}) {
    EXPECT_EQ(Run(tighter + apply), 1) << tighter;
    EXPECT_THAT(Read("stderr"), HasSubstr("sees only to rtol 0.001 and atol 0.0001"));
    EXPECT_FALSE(exists(folder_ / "applied.cu"));
  }
  for (const char* met : {"", "--rtol 1e-3", "--atol 1e-4"}) {
    ASSERT_EQ(Run(met + apply), 0) << Read("stderr");
    const Merit merit = ParseRecord(RecordIn(Read("applied.cu")).value()).value();
    EXPECT_EQ(merit.rtol, 1e-3);
    EXPECT_EQ(merit.atol, 1e-4);
  }
}

TEST_F(CliTest, AnswersQuestionsWithoutWritingAnything) {
  const std::pair<const char*, const char*> questions[] = {{"--help", "--dump-tree"},
                                                           {"--list-passes", "pipeline"},
                                                           {"--dump-ir", "matmul"},
                                                           {"--apply ''", "PYBIND11_MODULE"},
                                                           {"--check-flags --budget 4m", ""}};
  for (const auto& [flags, words] : questions) {
    EXPECT_EQ(Run(flags), 0) << flags;
    EXPECT_THAT(Read("stdout"), HasSubstr(words));
  }
  EXPECT_FALSE(exists(folder_ / "optimized_lora.cu"));
  EXPECT_FALSE(exists(folder_ / ".lora-mcts"));
}

TEST_F(CliTest, ResumesAfterAKillAndATornLine) {
  const std::string flags = " --sizes 4096 --mode fp32 --accuracy exact --trials ";
  const std::string killed = absl::StrCat("cd '", folder_.path().string(),
                                          "'; CUDA_VISIBLE_DEVICES= '" LORA_MCTS_CLI "'", flags,
                                          R"(99 >/dev/null 2>&1 &
      until grep -qs '"passed"' .lora-mcts/journal.jsonl; do kill -0 $! || exit 1; sleep 0.1; done
      kill -9 $!; wait; printf '{"arch":' >>.lora-mcts/journal.jsonl)");
  ASSERT_EQ(std::system(killed.c_str()), 0);
  ASSERT_EQ(Run(flags + "1"), 0) << Read("stderr");
  EXPECT_THAT(Read("stderr"), HasSubstr("Resuming the "));
  EXPECT_THAT(Read("stdout"), HasSubstr("Estimated 0 candidates"));
  EXPECT_THAT(Read("optimized_lora.cu"), HasSubstr("__global__"));
}

TEST_F(CliTest, SearchesWithNoGpuAndItsBestTraceReplays) {
  ASSERT_EQ(Run("--trials 2 --sizes 4096 --no-library --accuracy exact --dump-tree=json"), 0)
      << Read("stderr");
  const std::string dump = Read("stdout");
  const std::string tuned = Read("optimized_lora.cu");
  EXPECT_THAT(tuned, HasSubstr("NOT MEASURED"));
  EXPECT_THAT(tuned, HasSubstr("__global__"));
  EXPECT_THAT(tuned, HasSubstr("Accuracy: exact"));

  const std::string journal = Read(".lora-mcts/journal.jsonl");
  ASSERT_EQ(Run("--dump-tree=json"), 0);
  EXPECT_EQ(Read("stdout"), dump);
  EXPECT_EQ(Read(".lora-mcts/journal.jsonl"), journal);

  const nlohmann::json trees = nlohmann::json::parse(dump).at("trees");
  ASSERT_EQ(trees.size(), 1);
  const nlohmann::json* node = &trees[0];
  while (!node->at("children").empty()) node = &node->at("children")[0];
  const std::string trace = node->at("trace");
  ASSERT_THAT(ReplaceFile(folder_ / "traces", "# Two.\nfrobnicate(main)\n\n" + trace), IsOk());
  EXPECT_EQ(Run("--apply @traces --measure --sizes 4096 --out applied.cu"), 1);
  EXPECT_THAT(Read("stdout"), testing::ContainsRegex("refused.*Trace 2.*passed.*registers"));
  EXPECT_THAT(Read("applied.cu"), HasSubstr("_trace_2"));
  EXPECT_EQ(Read("optimized_lora.cu"), tuned);
}

}  // namespace
}  // namespace lora::mcts
