// What the real mcts_cli makes of a kill, a full disk, a broken compiler, and a second run.

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "absl/strings/str_split.h"
#include "mcts/store/journal.h"
#include "mcts/store/work_dir_lock.h"
#include "test/mcts/cli/cli_process.h"

namespace lora::mcts {
namespace {

namespace fs = std::filesystem;
using test::CliProcess;
using test::IsOk;
using test::Must;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

using KillTest = test::CliProcessTest;

TEST_F(KillTest, LosesOnlyTheTrialInFlightAndLeavesNoLock) {
  CliProcess killed = Search(kEndless);
  ASSERT_TRUE(killed.RunsUntil([&] { return Trials().size() >= 2; })) << killed.Output();
  ASSERT_EQ(kill(killed.Id(), SIGKILL), 0);
  ASSERT_THAT(killed.Wait(), HasSubstr("signal 9"));
  EXPECT_THAT(Read(kOut), HasSubstr("PYBIND11_MODULE"));
  const std::string torn = ToJournalLine(Trials().back()).substr(0, 1000);
  std::ofstream(folder_ / kJournal, std::ios::app) << torn;
  ExpectToResume();
}

// A limit on the size of files stands in for the disk, since few may mount one.
class FullDiskTest : public test::CliProcessTest {
 protected:
  static void LimitFiles(const CliProcess& process, rlim_t bytes) {
    const rlimit limit{bytes, bytes};
    ASSERT_EQ(prlimit(process.Id(), RLIMIT_FSIZE, &limit, nullptr), 0);
  }

  void ExpectOnlyWholeLinesAndNoFailedCompile() const {
    const std::string journal = Read(kJournal);
    EXPECT_TRUE(journal.ends_with('\n'));
    for (const absl::string_view line : absl::StrSplit(journal, '\n', absl::SkipEmpty())) {
      EXPECT_TRUE(Must(ParseJournalLine(std::string(line)))) << line;
    }
    EXPECT_THAT(journal, Not(HasSubstr("compile_error")));
  }
};

TEST_F(FullDiskTest, TheJournalTakesNoPartOfALine) {
  // Larger than any other file, so that it alone meets the limit.
  const std::string earlier =
      ToJournalLine({.run = "earlier", .detail = std::string(1 << 20, 'x')});
  for (int i = 0; i < 17; ++i) ASSERT_THAT(AppendLine(folder_ / kJournal, earlier), IsOk());
  CliProcess search = Search(kEndless);
  ASSERT_TRUE(search.RunsUntil([&] { return !Trials().empty(); })) << search.Output();
  LimitFiles(search, fs::file_size(folder_ / kJournal) + 100);
  EXPECT_EQ(search.Wait(), kFailed);
  EXPECT_THAT(search.Output(), HasSubstr("cannot write .lora-mcts/journal.jsonl: File too large"));
  EXPECT_THAT(Read(kOut), HasSubstr("__global__"));
  ExpectOnlyWholeLinesAndNoFailedCompile();
  ExpectToResume();
}

TEST_F(FullDiskTest, ACompilerThatRunsOutOfRoomIsNotTheCandidatesFault) {
  CliProcess search = Search(kEndless);
  ASSERT_TRUE(search.RunsUntil([&] { return !Trials().empty(); })) << search.Output();
  LimitFiles(search, 512 << 10);  // Enough for all but nvcc's preprocessed source.
  EXPECT_EQ(search.Wait(), kFailed);
  EXPECT_THAT(search.Output(), ContainsRegex("cannot write in .*candidate-[0-9]+: File too large"));
  ExpectOnlyWholeLinesAndNoFailedCompile();
  ExpectToResume();
}

TEST_F(FullDiskTest, AFailedCompileIsNotTakenOverOnResuming) {
  JournalEntry failed;
  {
    CliProcess search = Search(kEndless);
    ASSERT_TRUE(search.RunsUntil([&] { return !Trials().empty(); })) << search.Output();
    failed = Trials()[0];
  }
  failed.verdict = "compile_error";
  failed.timings.clear();
  ASSERT_THAT(ReplaceFile(folder_ / kJournal, ToJournalLine(failed) + "\n"), IsOk());
  CliProcess again = Search(1);
  ASSERT_EQ(again.Wait(), kSucceeded) << again.Output();
  EXPECT_EQ(Trials().back().hash, failed.hash);
  EXPECT_EQ(Trials().back().verdict, "passed");
}

TEST_F(FullDiskTest, TheOutputStaysAsItWas) {
  ASSERT_THAT(ReplaceFile(folder_ / kOut, "earlier"), IsOk());
  CliProcess apply = Start(absl::StrCat("--apply 'library(down)' --out ", kOut), "ulimit -f 4");
  EXPECT_EQ(apply.Wait(), kFailed);
  EXPECT_THAT(apply.Output(), HasSubstr("cannot write optimized_lora.cu: File too large"));
  CliProcess search = Search(1, "ulimit -f 4");
  EXPECT_EQ(search.Wait(), kFailed);
  EXPECT_THAT(search.Output(), ContainsRegex("cannot write in .*lora-mcts.*: File too large"));
  EXPECT_EQ(Read(kOut), "earlier");
  for (const fs::path& file : fs::recursive_directory_iterator(folder_.path())) {
    EXPECT_NE(file.extension(), ".tmp") << file;
  }
}

TEST_F(FullDiskTest, ARealOneEndsTheSearchAndRoomLetsItResume) {
  const std::string in_small_disk =
      absl::StrCat("cd '", folder_.path().string(), "' && mkdir -p disk && ",
                   "unshare --map-root-user --mount bash -ec '",
                   "mount -t tmpfs -o size=32m tmpfs disk; cd disk; ");
  if (std::system((in_small_disk + "' 2>/dev/null").c_str()) != 0) {
    GTEST_SKIP() << "this user cannot mount a file system";
  }
  const std::string fill_during_a_search = R"(
      CUDA_VISIBLE_DEVICES= "$0" --sizes 4096 --mode fp32 --accuracy exact --no-library --jobs 1 \
          --trials 50 2>../errors &
      until grep -qs \"passed\" .lora-mcts/journal.jsonl; do kill -0 $!; sleep 0.05; done
      cat /dev/zero >filler 2>/dev/null || true
      wait $! || echo $? >../status
      rm filler; cp -a . ..' ')" LORA_MCTS_CLI "'";
  ASSERT_EQ(std::system((in_small_disk + fill_during_a_search).c_str()), 0) << Read("errors");
  EXPECT_EQ(Read("status"), "1\n");
  EXPECT_THAT(Read("errors"), ContainsRegex("mcts_cli: cannot .*: No space left on device"));
  EXPECT_THAT(Read(kOut), HasSubstr("PYBIND11_MODULE"));
  ExpectOnlyWholeLinesAndNoFailedCompile();
  ExpectToResume();
}

using BrokenCompilerTest = test::CliProcessTest;

TEST_F(BrokenCompilerTest, TheSearchFailsAtOnceWithItsWordsAndKeepsTheOutput) {
  ASSERT_THAT(ReplaceFile(folder_ / kOut, "earlier"), IsOk());
  ASSERT_THAT(ReplaceFile(folder_ / "cuda/bin/nvcc", R"(#!/bin/sh
      [ "$1" != --version ] || exec echo "release, V13.0"
      echo "nvcc fatal : Unsupported gpu architecture"; exit 1)"),
              IsOk());
  CliProcess search = Search(kEndless, "chmod +x cuda/bin/nvcc; export CUDA_HOME=$PWD/cuda");
  EXPECT_EQ(search.Wait(), kFailed);
  EXPECT_THAT(search.Output(), HasSubstr("kernel for sm_86: nvcc fatal : Unsupported gpu"));
  EXPECT_TRUE(Trials().empty());
  EXPECT_EQ(Read(kOut), "earlier");
}

using TwoRunsTest = test::CliProcessTest;

TEST_F(TwoRunsTest, ASecondSearchIsRefusedAndChangesNothingButQuestionsAreAnswered) {
  CliProcess first = Search(kEndless);
  ASSERT_TRUE(first.RunsUntil([&] { return !Trials().empty(); })) << first.Output();
  // Stopped, it is alive but writes nothing.
  ASSERT_EQ(kill(first.Id(), SIGSTOP), 0);
  ASSERT_TRUE(first.RunsUntil([&] {
    return Must(ReadFile(absl::StrCat("/proc/", first.Id(), "/stat"))).find(") T ") !=
           std::string::npos;
  }));
  ASSERT_THAT(ReplaceFile(folder_ / ".lora-mcts/fallbacks/1.cu", "the first run's"), IsOk());
  const auto files = [&] {
    return std::vector{Read(kJournal), Read(kOut), Read(".lora-mcts/candidate.cu"),
                       Read(".lora-mcts/fallbacks/1.cu")};
  };
  const std::vector<std::string> before = files();

  CliProcess second = Search(kEndless);
  EXPECT_EQ(second.Wait(), kFailed);
  EXPECT_THAT(second.Output(),
              testing::StartsWith(absl::StrCat(
                  "mcts_cli: .lora-mcts is in use by another run (process ", first.Id(), ")")));
  CliProcess dump = Start("--dump-tree=json");
  EXPECT_EQ(dump.Wait(), kSucceeded);
  EXPECT_THAT(dump.Output(), HasSubstr(Trials()[0].trace));
  EXPECT_EQ(files(), before);

  const size_t done = Trials().size();
  ASSERT_EQ(kill(first.Id(), SIGCONT), 0);
  EXPECT_TRUE(first.RunsUntil([&] { return Trials().size() > done; })) << first.Output();
}

TEST_F(TwoRunsTest, TheScriptThatHoldsTheFolderLetsItsOwnSearchIn) {
  const profiler::Descriptor lock = Must(LockForSearch(folder_ / ".lora-mcts"));
  EXPECT_EQ(Search(1, "export LORA_LOCKED_WORK_DIR=$PWD").Wait(), kFailed);
  EXPECT_EQ(Search(1, "export LORA_LOCKED_WORK_DIR=$PWD/.lora-mcts").Wait(), kSucceeded);
}

TEST_F(TwoRunsTest, RunsWithAnyWorkFoldersTakeTurnsAtOneOutput) {
  profiler::Descriptor lock = LockForPublishing(folder_ / kOut);
  CliProcess apply = Start(absl::StrCat("--apply 'library(down)' --work-dir other --out ", kOut));
  const absl::Time later = absl::Now() + absl::Seconds(1);
  ASSERT_TRUE(apply.RunsUntil([&] { return absl::Now() > later; })) << apply.Output();
  ASSERT_THAT(ReplaceFile(folder_ / kOut, "the search's"), IsOk());
  lock = profiler::Descriptor();
  EXPECT_EQ(apply.Wait(), kSucceeded);
  EXPECT_EQ(Read("optimized_lora.cu.backups/" + HashOf("the search's") + ".cu"), "the search's");
}

}  // namespace
}  // namespace lora::mcts
