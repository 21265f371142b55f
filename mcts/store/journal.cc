#include "mcts/store/journal.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <sstream>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "ir/status.h"
#include "mcts/store/backward_lines.h"
#include "mcts/store/files.h"
#include "mcts/store/journal_line.h"
#include "mcts/store/revision.h"

namespace lora::mcts {
namespace {

constexpr char kFileName[] = "journal.jsonl";

// A kill damages one line. A file that ends in this many is something else, and is read no further.
constexpr int kMostDamagedLinesAtEnd = 1000;

bool IsEnd(const JournalEntry& entry) { return entry.verdict == kEndedVerdict; }

// Many times faster than `find`.
bool Contains(std::string_view line, std::string_view part) {
  return memmem(line.data(), line.size(), part.data(), part.size()) != nullptr;
}

// As this build writes one, at both ends.
bool LooksWhole(std::string_view line) {
  static const std::string end = absl::StrCat(R"("version":)", kJournalVersion, "}");
  return line.starts_with(R"({"arch":)") && line.ends_with(end);
}

class DamagedLines {
 public:
  // From the last to the first.
  void Add(int64_t number) {
    ++count_;
    first_.insert(first_.begin(), number);
    if (first_.size() > kShown) first_.pop_back();
  }

  int64_t count() const { return count_; }

  void Report(const std::filesystem::path& file, std::ostream& log) const {
    if (count_ == 0) return;
    log << "warning: " << file.string() << ": skipped " << count_
        << (count_ == 1 ? " damaged line: line " : " damaged lines: lines ")
        << absl::StrJoin(first_, ", ") << (count_ > std::ssize(first_) ? ", ...\n" : "\n");
  }

 private:
  static constexpr size_t kShown = 5;

  int64_t count_ = 0;
  std::vector<int64_t> first_;
};

// The run that wrote the last line to hold `mark`.
absl::StatusOr<std::vector<JournalEntry>> ReadRun(const std::filesystem::path& work_dir,
                                                  const std::string& mark, std::ostream& log) {
  std::vector<JournalEntry> entries;
  DamagedLines damaged;
  absl::Status status = ForEachLineBackward(
      work_dir / kFileName, kMaxJournalLineBytes, [&](int64_t number, std::string_view line) {
        // Parsing is most of the cost, so whole lines of other runs are not parsed.
        const bool wanted = Contains(line, entries.empty() ? mark : entries[0].run);
        if (!wanted && LooksWhole(line)) return absl::OkStatus();
        absl::StatusOr<std::optional<JournalEntry>> parsed = ParseJournalLine(line);
        if (!parsed.ok()) return wanted ? parsed.status() : absl::OkStatus();
        std::optional<JournalEntry>& entry = *parsed;
        if (!entry) {
          damaged.Add(number);
        } else if (wanted && (entries.empty() || entry->run == entries[0].run)) {
          entries.push_back(*std::move(entry));
        }
        return absl::OkStatus();
      });
  if (!status.ok() && !absl::IsNotFound(status)) return status;
  damaged.Report(work_dir / kFileName, log);
  std::reverse(entries.begin(), entries.end());
  return entries;
}

}  // namespace

std::string ShortName(const std::string& kernel) {
  const size_t scope = kernel.rfind("::");
  return scope == std::string::npos ? kernel : kernel.substr(scope + 2);
}

// The emitter adds the suffix, and the cost model does not.
std::string StepOf(const std::string& kernel) {
  return std::string(absl::StripSuffix(ShortName(kernel), "_kernel"));
}

absl::Status AppendToJournal(const std::filesystem::path& work_dir, const JournalEntry& entry) {
  const std::filesystem::path path = work_dir / kFileName;
  LORA_RETURN_IF_ERROR(CheckChoices(entry));
  const std::string line = ToJournalLine(entry);
  if (line.size() > kMaxJournalLineBytes) {
    return Invalid("cannot write ", path.string(), ": a line of ", line.size(),
                   " bytes is longer than the limit of ", kMaxJournalLineBytes);
  }
  return AppendLine(path, line);
}

absl::StatusOr<std::vector<JournalEntry>> ReadJournal(const std::filesystem::path& path,
                                                      std::ostream& log, size_t most) {
  std::error_code ignored;
  const std::filesystem::path file = is_directory(path, ignored) ? path / kFileName : path;
  std::vector<JournalEntry> entries;
  DamagedLines damaged;
  absl::Status status =
      ForEachLineBackward(file, kMaxJournalLineBytes, [&](int64_t number, std::string_view line) {
        LORA_ASSIGN_OR_RETURN(std::optional<JournalEntry> entry, ParseJournalLine(line));
        if (entry) {
          entries.push_back(*std::move(entry));
          return entries.size() < most ? absl::OkStatus() : absl::CancelledError();
        }
        damaged.Add(number);
        const bool skipped = entries.empty() && damaged.count() == kMostDamagedLinesAtEnd;
        return skipped ? absl::CancelledError() : absl::OkStatus();
      });
  if (!status.ok() && !absl::IsCancelled(status)) return status;
  if (entries.empty() && damaged.count() > 0) {
    return Invalid(file.string(), " is not a journal: ",
                   status.ok() ? "none of its" : absl::StrCat("none of its last ", damaged.count()),
                   " lines is the record of a trial");
  }
  damaged.Report(file, log);
  std::reverse(entries.begin(), entries.end());
  return entries;
}

absl::StatusOr<std::vector<JournalEntry>> ReadLastRun(const std::filesystem::path& work_dir,
                                                      std::ostream& log) {
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries, ReadRun(work_dir, "", log));
  std::erase_if(entries, IsEnd);
  if (!entries.empty() && entries[0].revision < kRevision) {
    log << "warning: the last run in " << work_dir.string()
        << " is an earlier release's. Its times are not those of today's kernels.\n";
  }
  return entries;
}

absl::StatusOr<std::vector<JournalEntry>> ReadNamedRun(const std::filesystem::path& work_dir,
                                                       const std::string& run) {
  std::ostringstream unheard;
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries,
                        ReadRun(work_dir, absl::StrCat(R"("run":")", run, R"(")"), unheard));
  std::erase_if(entries, IsEnd);
  return entries;
}

absl::StatusOr<std::vector<JournalEntry>> ReadUnfinishedRun(const std::filesystem::path& work_dir,
                                                            const std::string& command,
                                                            std::ostream& log) {
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries,
                        ReadRun(work_dir, absl::StrCat(R"("command":")", command, R"(")"), log));
  if (std::any_of(entries.begin(), entries.end(), IsEnd)) entries.clear();
  return entries;
}

}  // namespace lora::mcts
