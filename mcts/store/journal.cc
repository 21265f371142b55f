#include "mcts/store/journal.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "ir/status.h"
#include "mcts/store/files.h"

namespace lora::mcts {
namespace {

namespace fs = std::filesystem;

constexpr char kFileName[] = "journal.jsonl";
constexpr int kDamagedLinesShown = 5;

bool IsEnd(const JournalEntry& entry) { return entry.verdict == kEndedVerdict; }

// Many times faster than `find`.
bool Contains(std::string_view line, std::string_view part) {
  return memmem(line.data(), line.size(), part.data(), part.size()) != nullptr;
}

// These two spell a line as this build writes it.
std::string Field(const char* key, const std::string& value) {
  return absl::StrCat("\"", key, "\":\"", value, "\"");
}

bool LooksWhole(std::string_view line) {
  static const std::string end = absl::StrCat(R"("version":)", kJournalVersion, "}");
  return line.starts_with(R"({"arch":)") && line.ends_with(end);
}

// Parsing is most of the cost, so a whole line that is not wanted is not parsed.
absl::StatusOr<Entries> ReadWanted(const fs::path& file, std::ostream& log,
                                   absl::FunctionRef<bool(int64_t, std::string_view)> is_wanted) {
  Entries entries;
  int64_t damaged = 0;
  std::vector<int64_t> first_damaged;
  const auto take = [&](int64_t number, std::string_view line) {
    const bool wanted = is_wanted(number, line);
    if (!wanted && LooksWhole(line)) return absl::OkStatus();
    absl::StatusOr<std::optional<JournalEntry>> entry = ParseJournalLine(line);
    if (!entry.ok()) return wanted ? entry.status() : absl::OkStatus();
    if (!*entry && ++damaged <= kDamagedLinesShown) first_damaged.push_back(number);
    if (*entry && wanted) entries.push_back(**std::move(entry));
    return absl::OkStatus();
  };
  LORA_RETURN_IF_ERROR(ForEachLine(file, kMaxJournalLineBytes, take));
  if (damaged == 0) return entries;
  log << "warning: " << file.string() << ": skipped " << damaged
      << (damaged == 1 ? " damaged line: line " : " damaged lines: lines ")
      << absl::StrJoin(first_damaged, ", ") << (damaged > kDamagedLinesShown ? ", ...\n" : "\n");
  return entries;
}

// The run that wrote the last entry to hold `mark`. Runs may have written in turns.
absl::StatusOr<Entries> ReadRun(const fs::path& file, const std::string& mark, std::ostream& log) {
  std::string run;
  int64_t last = 0;
  const auto follow = [&](int64_t number, std::string_view line) {
    if (!Contains(line, mark)) return absl::OkStatus();
    if (last > 0 && LooksWhole(line) && Contains(line, Field("run", run))) {
      last = number;
    } else if (const auto entry = ParseJournalLine(line).value_or(std::nullopt)) {
      run = entry->run;
      last = number;
    }
    return absl::OkStatus();
  };
  if (absl::IsNotFound(ForEachLine(file, kMaxJournalLineBytes, follow))) return Entries();
  // What follows that entry is damaged, or else cannot be read by this build.
  const auto is_wanted = [&](int64_t number, std::string_view line) {
    return Contains(line, number <= last ? run : mark);
  };
  LORA_ASSIGN_OR_RETURN(Entries entries, ReadWanted(file, log, is_wanted));
  std::erase_if(entries, [&](const JournalEntry& entry) { return entry.run != run; });
  return entries;
}

}  // namespace

std::string DescribePlatform(const JournalEntry& run) {
  if (run.gpu.empty()) {
    return absl::StrCat("NOT MEASURED: no GPU was used. Times are a model's estimates for ",
                        run.arch, " (", run.toolchain, ").");
  }
  return absl::StrCat("Measured on ", run.gpu, " (", run.arch, "; ", run.toolchain, "), timed by ",
                      run.timer, ".");
}

std::string ShortName(const std::string& kernel) {
  const size_t scope = kernel.rfind("::");
  return scope == std::string::npos ? kernel : kernel.substr(scope + 2);
}

// The emitter adds the suffix, and the cost model does not.
std::string StepOf(const std::string& kernel) {
  return std::string(absl::StripSuffix(ShortName(kernel), "_kernel"));
}

absl::Status AppendToJournal(const fs::path& work_dir, const JournalEntry& entry) {
  const std::string line = ToJournalLine(entry);
  if (entry.line.size() <= kMaxJournalChoices && line.size() <= kMaxJournalLineBytes) {
    return AppendLine(work_dir / kFileName, line);
  }
  return Invalid("cannot write a line of ", entry.line.size(), " choices and ", line.size(),
                 " bytes to the journal; the limits are ", kMaxJournalChoices, " and ",
                 kMaxJournalLineBytes);
}

absl::StatusOr<Entries> ReadJournal(const fs::path& path, std::ostream& log, int64_t most) {
  std::error_code ignored;
  const fs::path file = is_directory(path, ignored) ? path / kFileName : path;
  int64_t last = 0;
  LORA_RETURN_IF_ERROR(ForEachLine(file, kMaxJournalLineBytes, [&](int64_t number, auto) {
    last = number;
    return absl::OkStatus();
  }));
  std::ostringstream damage;
  const auto is_late = [&](int64_t number, std::string_view) { return number > last - most; };
  LORA_ASSIGN_OR_RETURN(Entries entries, ReadWanted(file, damage, is_late));
  if (entries.empty() && last > 0) {
    return Invalid(file.string(), " is not a journal: none of its lines is the record of a trial");
  }
  log << damage.str();
  return entries;
}

absl::StatusOr<Entries> ReadLastRun(const fs::path& work_dir, std::ostream& log) {
  LORA_ASSIGN_OR_RETURN(Entries entries, ReadRun(work_dir / kFileName, "", log));
  std::erase_if(entries, IsEnd);
  if (!entries.empty() && entries[0].revision < kRevision) {
    log << "warning: the last run in " << work_dir.string()
        << " is an earlier release's. Its times are not those of today's kernels.\n";
  }
  return entries;
}

absl::StatusOr<Entries> ReadNamedRun(const fs::path& work_dir, const std::string& run) {
  std::ostringstream unheard;
  LORA_ASSIGN_OR_RETURN(Entries entries, ReadRun(work_dir / kFileName, Field("run", run), unheard));
  std::erase_if(entries, IsEnd);
  return entries;
}

absl::StatusOr<Entries> ReadUnfinishedRun(const fs::path& work_dir, const std::string& command,
                                          std::ostream& log) {
  LORA_ASSIGN_OR_RETURN(Entries entries,
                        ReadRun(work_dir / kFileName, Field("command", command), log));
  if (std::ranges::any_of(entries, IsEnd)) entries.clear();
  return entries;
}

}  // namespace lora::mcts
