// The real mcts_cli as a child process, searching one small space with no GPU.

#ifndef TEST_MCTS_CLI_CLI_PROCESS_H_
#define TEST_MCTS_CLI_CLI_PROCESS_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "mcts/store/files.h"
#include "mcts/store/journal.h"
#include "profiler/compile/process.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::test {

// Destroying it is a `kill -9`.
class CliProcess {
 public:
  // The shell runs `prelude` first, in `folder`.
  CliProcess(const std::filesystem::path& folder, const std::string& flags,
             const std::string& prelude)
      : process_(Must(
            profiler::Process::Start({.arguments = {"/bin/bash", "-ec",
                                                    absl::StrCat("echo $$ >pid; cd \"$1\"; ",
                                                                 prelude, "\nexec \"$0\" ", flags),
                                                    LORA_MCTS_CLI, folder},
                                      .folder = log_folder_.path(),
                                      .environment = {{"CUDA_VISIBLE_DEVICES", "-1"}}}))) {}

  std::string Wait() { return Must(process_->Wait(absl::Now() + kPatience)).description; }
  // False if it ends first.
  bool RunsUntil(const std::function<bool()>& condition) {
    for (const absl::Time deadline = absl::Now() + kPatience; absl::Now() < deadline;) {
      if (condition()) return true;
      if (process_->Wait(absl::Now() + absl::Milliseconds(20)).ok()) break;
    }
    return false;
  }
  std::string Output() const { return process_->Output(); }
  int Id() const { return std::stoi(Must(mcts::ReadFile(log_folder_ / "pid"))); }

 private:
  static constexpr absl::Duration kPatience = absl::Minutes(2);

  TemporaryFolder log_folder_;
  std::unique_ptr<profiler::Process> process_;
};

class CliProcessTest : public testing::Test {
 protected:
  static constexpr char kSucceeded[] = "exited with status 0";
  static constexpr char kFailed[] = "exited with status 1";
  static constexpr char kJournal[] = ".lora-mcts/journal.jsonl";
  static constexpr char kOut[] = "optimized_lora.cu";
  static constexpr int kEndless = 9999;

  CliProcess Start(const std::string& flags, const std::string& prelude = "") const {
    return {folder_.path(), flags, prelude};
  }
  CliProcess Search(size_t trials, const std::string& prelude = "") const {
    return Start(absl::StrCat("--sizes 4096 --mode fp32 --accuracy exact --no-library --jobs 1 ",
                              "--trials ", trials),
                 prelude);
  }

  std::string Read(const std::string& name) const { return Must(mcts::ReadFile(folder_ / name)); }

  // The last run's candidates that were checked, re-measurement aside.
  std::vector<mcts::JournalEntry> Trials() const {
    std::vector<mcts::JournalEntry> entries = Must(mcts::ReadLastRun(folder_ / ".lora-mcts"));
    std::erase_if(entries, [](const mcts::JournalEntry& entry) {
      return entry.is_final || !profiler::ParseVerdict(entry.verdict);
    });
    return entries;
  }

  // Gives the search one trial more than it has, and expects it to check no other.
  void ExpectToResume() const {
    const std::string journal = Read(kJournal);
    const size_t done = Trials().size();
    CliProcess resumed = Search(done + 1);
    ASSERT_EQ(resumed.Wait(), kSucceeded) << resumed.Output();
    EXPECT_THAT(resumed.Output(), testing::HasSubstr(absl::StrCat("Resuming the ", done, " ")));
    EXPECT_THAT(resumed.Output(), testing::HasSubstr("Estimated 1 candidate"));
    EXPECT_TRUE(Read(kJournal).starts_with(journal));
    const std::vector<mcts::JournalEntry> trials = Trials();
    ASSERT_EQ(trials.size(), done + 1);
    for (size_t i = 0; i < done; ++i) EXPECT_NE(trials[i].hash, trials.back().hash);
    EXPECT_THAT(Read(kOut), testing::HasSubstr("__global__"));
  }

  TemporaryFolder folder_;
};

}  // namespace lora::test

#endif  // TEST_MCTS_CLI_CLI_PROCESS_H_
