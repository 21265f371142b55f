#include "mcts/journal.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "ir/status.h"
#include "mcts/files.h"

namespace lora::profiler {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelRecord, name, ms, blocks, threads, registers, shared_bytes,
                                   local_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, d, family, ms, reference_ms, kernels)
}  // namespace lora::profiler

namespace lora::mcts {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, decision, label)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JournalEntry, run, seed, elapsed_s, is_final, tree, size_class,
                                   mode, gpu, arch, toolchain, timer, line, trace, hash, verdict,
                                   detail, bit_identical, reward, timings)

namespace {

constexpr int kVersion = 1;
constexpr char kFileName[] = "journal.jsonl";

}  // namespace

absl::Status AppendToJournal(const std::filesystem::path& work_dir, const JournalEntry& entry) {
  nlohmann::json record = entry;
  record["version"] = kVersion;
  // A compiler's message need not be UTF-8.
  return AppendLine(work_dir / kFileName,
                    record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

absl::StatusOr<std::vector<JournalEntry>> ReadLastRun(const std::filesystem::path& work_dir) {
  std::vector<JournalEntry> entries;
  const std::filesystem::path path = work_dir / kFileName;
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (absl::IsNotFound(text.status())) return entries;
  LORA_RETURN_IF_ERROR(text.status());

  const std::vector<absl::string_view> lines = absl::StrSplit(*text, '\n', absl::SkipEmpty());
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    // Parsing is most of the cost, so lines of earlier runs are not parsed.
    if (!entries.empty() && !absl::StrContains(*line, entries[0].run)) continue;
    try {
      const nlohmann::json record = nlohmann::json::parse(line->begin(), line->end());
      if (const int version = record.at("version"); version != kVersion) {
        return Refusal(path.string(), " ends in format version ", version,
                       ", and this build reads version ", kVersion,
                       "; search again with --trials or --budget, or use the build that wrote it");
      }
      if (entries.empty() || record.at("run") == entries[0].run) entries.push_back(record);
    } catch (const nlohmann::json::exception&) {
      continue;
    }
  }
  std::reverse(entries.begin(), entries.end());
  return entries;
}

}  // namespace lora::mcts
