#include "mcts/journal.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "mcts/backward_lines.h"
#include "mcts/files.h"
#include "mcts/journal_line.h"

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

// The run that wrote the last line to hold `mark`.
absl::StatusOr<std::vector<JournalEntry>> ReadRun(const std::filesystem::path& work_dir,
                                                  const std::string& mark) {
  std::vector<JournalEntry> entries;
  const absl::Status status =
      ForEachLineBackward(work_dir / kFileName, kMaxJournalLineBytes, [&](std::string_view line) {
        // Parsing is most of the cost, so lines of other runs are not parsed.
        if (!Contains(line, entries.empty() ? mark : entries[0].run)) return absl::OkStatus();
        LORA_ASSIGN_OR_RETURN(std::optional<JournalEntry> entry, ParseJournalLine(line));
        if (entry && (entries.empty() || entry->run == entries[0].run)) {
          entries.push_back(*std::move(entry));
        }
        return absl::OkStatus();
      });
  if (!status.ok() && !absl::IsNotFound(status)) return status;
  std::reverse(entries.begin(), entries.end());
  return entries;
}

}  // namespace

absl::Status AppendToJournal(const std::filesystem::path& work_dir, const JournalEntry& entry) {
  const std::filesystem::path path = work_dir / kFileName;
  const std::string line = ToJournalLine(entry);
  if (line.size() > kMaxJournalLineBytes) {
    return Invalid("cannot write ", path.string(), ": a line of ", line.size(),
                   " bytes is longer than the limit of ", kMaxJournalLineBytes);
  }
  return AppendLine(path, line);
}

absl::StatusOr<std::vector<JournalEntry>> ReadJournal(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path file = is_directory(path, ignored) ? path / kFileName : path;
  std::vector<JournalEntry> entries;
  int64_t damaged = 0;
  const absl::Status status =
      ForEachLineBackward(file, kMaxJournalLineBytes, [&](std::string_view line) {
        LORA_ASSIGN_OR_RETURN(std::optional<JournalEntry> entry, ParseJournalLine(line));
        if (entry) {
          entries.push_back(*std::move(entry));
        } else if (++damaged == kMostDamagedLinesAtEnd && entries.empty()) {
          return absl::CancelledError();
        }
        return absl::OkStatus();
      });
  if (!status.ok() && !absl::IsCancelled(status)) return status;
  if (entries.empty() && damaged > 0) {
    return Invalid(file.string(), " is not a journal: ",
                   status.ok() ? "none of its" : absl::StrCat("none of its last ", damaged),
                   " lines is the record of a trial");
  }
  std::reverse(entries.begin(), entries.end());
  return entries;
}

absl::StatusOr<std::vector<JournalEntry>> ReadLastRun(const std::filesystem::path& work_dir) {
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries, ReadRun(work_dir, ""));
  std::erase_if(entries, IsEnd);
  return entries;
}

absl::StatusOr<std::vector<JournalEntry>> ReadNamedRun(const std::filesystem::path& work_dir,
                                                       const std::string& run) {
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries,
                        ReadRun(work_dir, absl::StrCat(R"("run":")", run, R"(")")));
  std::erase_if(entries, IsEnd);
  return entries;
}

absl::StatusOr<std::vector<JournalEntry>> ReadUnfinishedRun(const std::filesystem::path& work_dir,
                                                            const std::string& command) {
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries,
                        ReadRun(work_dir, absl::StrCat(R"("command":")", command, R"(")")));
  if (std::any_of(entries.begin(), entries.end(), IsEnd)) entries.clear();
  return entries;
}

}  // namespace lora::mcts
