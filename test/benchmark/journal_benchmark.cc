// journal_benchmark [TRIALS [JOURNAL]]: times the three ways to open a journal of TRIALS lines, and
// fails if one takes more CPU time than 5 s for 100,000. The lines are made up, or are JOURNAL's,
// repeated. They all belong to one unfinished run, so each reader has to return them all.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <functional>
#include <iostream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "mcts/files.h"
#include "mcts/journal.h"
#include "mcts/journal_line.h"
#include "test/mcts/support.h"

namespace lora::mcts {
namespace {

using Entries = std::vector<JournalEntry>;
using Reader = std::function<absl::StatusOr<Entries>()>;

constexpr int kDefaultTrials = 100'000;
constexpr double kAllowedSecondsPerTrial = 5.0 / kDefaultTrials;
constexpr double kLeastAllowedSeconds = 3;  // A short reading is noisy.
constexpr int kDistinctTrials = 999;
constexpr int kRepeats = 3;
constexpr char kCommand[] = "5b1f0c7a9e3d2468";

// Like a trial that passed on a GPU. Every third has counters.
JournalEntry MakeUpTrial(int number) {
  std::mt19937 random(number);
  const auto between = [&](int least, int most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  const auto share = [&] { return std::uniform_real_distribution()(random); };
  JournalEntry entry{.elapsed_s = number + share(),
                     .tree = "fp32_chains1_align4_split_sm90a",
                     .size_class = "fp32_chains1_align4",
                     .mode = "fp32",
                     .gpu = "NVIDIA H100 80GB HBM3",
                     .arch = "sm_90a",
                     .toolchain = "nvcc 13.0.88, PyTorch 2.11.0+cu130",
                     .timer = "cupti",
                     .hash = HashOf(std::to_string(number)),
                     .verdict = "passed",
                     .reward = 1 + share()};
  for (int i = between(25, 70); i > 0; --i) {
    const std::string step = absl::StrCat("main_part", i % 4);
    const std::string move = absl::StrCat("stage_shared(", step, ", rows=", 16 * i, ")");
    const bool skipped = between(0, 3) == 0;
    entry.line.push_back({absl::StrCat("stage_shared ", step), skipped ? "skip" : move});
    if (!skipped) absl::StrAppend(&entry.trace, entry.trace.empty() ? "" : "; ", move);
  }
  const int kernels = between(3, 10);
  const auto name = [](int kernel) { return absl::StrCat("candidate::main_part", kernel); };
  for (const int64_t d : {4096, 4608}) {
    for (const char* family : {"unit", "scaled"}) {
      entry.timings.push_back({d, family, 1 + share(), 2 + share()});
      for (int i = 0; i < kernels; ++i) {
        entry.timings.back().kernels.push_back(
            {name(i), share(), between(1, 4096), 256, between(24, 255), 1024L * between(0, 200)});
      }
    }
  }
  for (int i = 0; number % 3 == 0 && i < kernels; ++i) {
    entry.counters.push_back(
        {name(i), share(), share(), share(), share(), share(), share(), share(), share(), share()});
    for (const char* reason : {"barrier", "long_scoreboard", "math_pipe_throttle", "mio_throttle",
                               "short_scoreboard", "wait"}) {
      entry.counters.back().stalls[reason] = share();
    }
  }
  return entry;
}

absl::StatusOr<std::vector<std::string>> DistinctLines(const std::string& journal) {
  Entries entries;
  if (journal.empty()) {
    for (int i = 0; i < kDistinctTrials; ++i) entries.push_back(MakeUpTrial(i));
  } else {
    LORA_ASSIGN_OR_RETURN(entries, ReadJournal(journal));
  }
  std::vector<std::string> lines;
  for (JournalEntry& entry : entries) {
    if (entry.timings.empty()) continue;  // The short lines would flatter the readers.
    entry.run = "20260101T120000.000Z-4242";
    entry.command = kCommand;
    lines.push_back(ToJournalLine(entry));
  }
  if (lines.empty()) return Invalid(journal, " holds no trial that was timed");
  return lines;
}

// Prints the time of one reading, and says whether it was whole and quick enough.
bool Time(const char* name, int trials, const Reader& read) {
  const absl::Time began = absl::Now();
  const std::clock_t began_cpu = std::clock();
  const absl::StatusOr<Entries> entries = read();
  const double cpu = 1.0 * (std::clock() - began_cpu) / CLOCKS_PER_SEC;
  const double wall = absl::ToDoubleSeconds(absl::Now() - began);
  std::string fault;
  if (cpu > std::max(kLeastAllowedSeconds, trials * kAllowedSecondsPerTrial)) fault = "too slow";
  if (entries.ok() && std::ssize(*entries) != trials) fault = "trials are missing";
  if (!entries.ok()) fault = entries.status().ToString();
  std::cout << absl::StrFormat("%-18s %5.2f s, %5.2f s of CPU  %s", name, wall, cpu, fault)
            << std::endl;
  return fault.empty();
}

// As for a user, the memory that a reading fills has not been touched before.
bool TimeInNewProcess(const char* name, int trials, const Reader& read) {
  const pid_t child = fork();
  if (child == 0) _exit(Time(name, trials, read) ? 0 : 1);
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

absl::Status Run(const std::vector<std::string>& arguments) {
  int trials = kDefaultTrials;
  if (arguments.size() > 2 ||
      (!arguments.empty() && (!absl::SimpleAtoi(arguments[0], &trials) || trials < 1))) {
    return Invalid("usage: journal_benchmark [TRIALS [JOURNAL]]");
  }
  LORA_ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                        DistinctLines(arguments.size() == 2 ? arguments[1] : ""));
  const test::TemporaryFolder folder;
  const std::filesystem::path path = folder / "journal.jsonl";
  std::ofstream file(path);
  for (int i = 0; i < trials; ++i) file << lines[i % lines.size()] << '\n';
  if (!file.flush()) return FileError("write", path);
  std::cout << absl::StrFormat("%d trials, %.0f MB", trials, file_size(path) / 1e6) << std::endl;

  const std::pair<const char*, Reader> readers[] = {
      {"ReadJournal", [&] { return ReadJournal(path); }},
      {"ReadLastRun", [&] { return ReadLastRun(folder.path()); }},
      {"ReadUnfinishedRun", [&] { return ReadUnfinishedRun(folder.path(), kCommand); }}};
  int failures = 0;
  for (int i = 0; i < kRepeats; ++i) {
    for (const auto& [name, read] : readers)
      failures += TimeInNewProcess(name, trials, read) ? 0 : 1;
  }
  return Require(failures == 0, failures, " readings failed");
}

}  // namespace
}  // namespace lora::mcts

int main(int argc, char** argv) {
  const absl::Status status = lora::mcts::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << "journal_benchmark: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
