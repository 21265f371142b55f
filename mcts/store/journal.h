// The record of every trial: a file of JSON lines that only grows. docs/cli.md has the format.

#ifndef MCTS_STORE_JOURNAL_H_
#define MCTS_STORE_JOURNAL_H_

#include <filesystem>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mcts/search/state.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// Raise it with a fix that every emitted file needs, and say why in CHANGELOG.md. A file of a lower
// revision is never kept for its speed. What names no revision has 0.
inline constexpr int kRevision = 1;

inline constexpr int kJournalVersion = 1;
inline constexpr size_t kMaxJournalLineBytes = size_t{16} << 20;
inline constexpr int kMaxJournalNesting = 32;  // Of arrays and objects, the line's own included.
// Several times what a plan needs. The trees are walked by recursion, a level for each choice.
inline constexpr size_t kMaxJournalChoices = 1000;

// The verdicts of lines that needed no trial, beside the profiler's.
inline constexpr char kDeadEndVerdict[] = "dead_end";
inline constexpr char kMergedVerdict[] = "merged";
// Of the entry that closes a run, unless that was killed, interrupted or failed.
inline constexpr char kEndedVerdict[] = "ended";

struct JournalEntry {
  std::string run;
  std::string command;  // Equal for runs that search the same space on the same platform.
  uint64_t seed = 0;
  double elapsed_s = 0;
  bool is_final = false;  // A finalist's retiming, which has no line and is not part of a tree.
  std::string tree;
  std::string size_class;
  std::string mode;
  std::string gpu;  // Empty where times are a model's estimates.
  std::string arch;
  std::string toolchain;
  std::string timer;
  Path line;
  std::vector<double> priors;  // Of the line's choices; only in a run on a subspace.
  std::string trace;
  std::string hash;  // Of the emitted text.
  std::string verdict;
  std::string detail;
  bool bit_identical = false;
  double reward = 0;
  std::vector<profiler::Timing> timings;
  std::vector<profiler::Counters> counters;
  std::string problem;   // The flags that state it; empty for the default one.
  int revision = 0;      // The `kRevision` of the build that measured it.
  std::string proposed;  // The choices of its line that a language model asked for.

  // Whether it was compiled and checked, unlike a dead end or a merged path.
  bool WasRun() const { return verdict != kDeadEndVerdict && verdict != kMergedVerdict; }
  std::string Cause() const { return detail.empty() ? verdict : verdict + ": " + detail; }
};

using Entries = std::vector<JournalEntry>;

// Where the times of that run come from, in a sentence.
std::string DescribePlatform(const JournalEntry& run);
inline std::string DescribePlatform(const profiler::Platform& at) {
  return DescribePlatform(JournalEntry{
      .gpu = at.gpu, .arch = at.target.Name(), .toolchain = at.toolchain, .timer = at.timer});
}

// A kernel's name without its namespaces.
std::string ShortName(const std::string& kernel);
// The name of the step that a kernel was emitted for.
std::string StepOf(const std::string& kernel);

std::string ToJournalLine(const JournalEntry& entry);
// Nothing for a damaged line. Fails for one of a later version, or one past a limit.
absl::StatusOr<std::optional<JournalEntry>> ParseJournalLine(std::string_view line);
absl::Status AppendToJournal(const std::filesystem::path& work_dir, const JournalEntry& entry);

// Every reader skips damaged lines, such as one that a kill cut short, and counts them to `log`.

// Every entry of the journal at `path`, which may be the file or its folder. Fails if the file has
// only damaged lines, or one of a later version. Of more than `most` lines it reads the latest.
absl::StatusOr<Entries> ReadJournal(const std::filesystem::path& path,
                                    std::ostream& log = std::cerr, int64_t most = INT64_MAX);

// The entries of the run that wrote last; none if there is no journal. Fails if that run wrote
// another version of the format. Warns if an earlier release measured them.
absl::StatusOr<Entries> ReadLastRun(const std::filesystem::path& work_dir,
                                    std::ostream& log = std::cerr);

// The same for the run of that name, which has counted the damaged lines at its start.
absl::StatusOr<Entries> ReadNamedRun(const std::filesystem::path& work_dir, const std::string& run);

// The entries of the last run of `command`, if that never ended.
absl::StatusOr<Entries> ReadUnfinishedRun(const std::filesystem::path& work_dir,
                                          const std::string& command, std::ostream& log);

}  // namespace lora::mcts

#endif  // MCTS_STORE_JOURNAL_H_
