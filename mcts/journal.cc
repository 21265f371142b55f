#include "mcts/journal.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "ir/status.h"
#include "mcts/files.h"
#include "profiler/wire.h"

namespace lora::mcts {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, decision, label)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JournalEntry, run, command, seed, elapsed_s, is_final, tree,
                                   size_class, mode, gpu, arch, toolchain, timer, line, trace, hash,
                                   verdict, detail, bit_identical, reward, timings, counters,
                                   priors)

namespace {

constexpr int kVersion = 1;
constexpr char kFileName[] = "journal.jsonl";

bool IsEnd(const JournalEntry& entry) { return entry.verdict == kEndedVerdict; }

// The run that wrote the last line to hold `mark`.
absl::StatusOr<std::vector<JournalEntry>> ReadRun(const std::filesystem::path& work_dir,
                                                  const std::string& mark) {
  std::vector<JournalEntry> entries;
  const std::filesystem::path path = work_dir / kFileName;
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (absl::IsNotFound(text.status())) return entries;
  LORA_RETURN_IF_ERROR(text.status());

  const std::vector<absl::string_view> lines = absl::StrSplit(*text, '\n', absl::SkipEmpty());
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    // Parsing is most of the cost, so lines of earlier runs are not parsed.
    if (!absl::StrContains(*line, entries.empty() ? mark : entries[0].run)) continue;
    try {
      nlohmann::json record = nlohmann::json::parse(line->begin(), line->end());
      if (const int version = record.at("version"); version != kVersion) {
        return Refusal(path.string(), " ends in format version ", version,
                       ", and this build reads version ", kVersion,
                       "; search again with --trials or --budget, or use the build that wrote it");
      }
      record.emplace("command", "");  // A line may lack it, and then is not resumed.
      record.emplace("counters", nlohmann::json::array());
      record.emplace("priors", nlohmann::json::array());
      if (entries.empty() || record.at("run") == entries[0].run) entries.push_back(record);
    } catch (const nlohmann::json::exception&) {
      continue;
    }
  }
  std::reverse(entries.begin(), entries.end());
  return entries;
}

}  // namespace

absl::Status AppendToJournal(const std::filesystem::path& work_dir, const JournalEntry& entry) {
  nlohmann::json record = entry;
  record["version"] = kVersion;
  // A compiler's message need not be UTF-8.
  return AppendLine(work_dir / kFileName,
                    record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

absl::StatusOr<std::vector<JournalEntry>> ReadJournal(const std::filesystem::path& path) {
  std::error_code ignored;
  LORA_ASSIGN_OR_RETURN(const std::string text,
                        ReadFile(is_directory(path, ignored) ? path / kFileName : path));
  std::vector<JournalEntry> entries;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    try {
      nlohmann::json record = nlohmann::json::parse(line.begin(), line.end());
      if (record.at("version") != kVersion) continue;
      record.emplace("command", "");
      record.emplace("counters", nlohmann::json::array());
      record.emplace("priors", nlohmann::json::array());
      entries.push_back(record);
    } catch (const nlohmann::json::exception&) {
      continue;
    }
  }
  return entries;
}

absl::StatusOr<std::vector<JournalEntry>> ReadLastRun(const std::filesystem::path& work_dir) {
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries, ReadRun(work_dir, ""));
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
