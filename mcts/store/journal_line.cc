// One entry of the journal as a line of JSON, and back.

#include <algorithm>
#include <climits>

#include "ir/status.h"
#include "mcts/store/journal.h"
#include "profiler/wire.h"

namespace lora::mcts {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, decision, label)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JournalEntry, run, command, seed, elapsed_s, is_final, tree,
                                   size_class, mode, gpu, arch, toolchain, timer, line, trace, hash,
                                   verdict, detail, bit_identical, reward, timings, counters,
                                   priors, problem, revision)

namespace {

using Json = nlohmann::json;

// Whether each of a record's integers is one, from 0 to that of `widest`. The library's
// conversions check every other type, but would round or wrap these.
bool Fits(const Json& json, const Json& widest) {
  if (widest.is_number_integer()) {
    return json.is_number_unsigned() && json.get<uint64_t>() <= widest.get<uint64_t>();
  }
  if (widest.is_array() && !widest.empty()) {
    return std::all_of(json.begin(), json.end(), [&](auto& each) { return Fits(each, widest[0]); });
  }
  for (auto field = widest.begin(); widest.is_object() && field != widest.end(); ++field) {
    if (!Fits(json.at(field.key()), *field)) return false;
  }
  return true;
}

// Asked before parsing, since a line of nothing but brackets would take a gigabyte.
bool IsTooDeep(std::string_view line) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (line[i] == '\\') ++i;
    } else if (line[i] == '[' || line[i] == '{') {
      if (++depth > kMaxJournalNesting) return true;
    } else if (line[i] == ']' || line[i] == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace

std::string ToJournalLine(const JournalEntry& entry) {
  nlohmann::json record = entry;
  if (!entry.proposed.empty()) record["proposed"] = entry.proposed;
  record["version"] = kJournalVersion;
  return profiler::protocol::ToLine(record);
}

absl::StatusOr<std::optional<JournalEntry>> ParseJournalLine(std::string_view line) try {
  constexpr int64_t kLong = INT64_MAX;
  static const Json blank = Json::parse(ToJournalLine({}));
  static const Json widest = JournalEntry{
      .seed = UINT64_MAX,
      .timings = {{.d = kLong, .kernels = {{"", 0, kLong, INT_MAX, INT_MAX, kLong, kLong}}}},
      .revision = INT_MAX};
  // Exceptions are too slow for a long file that is no journal.
  if (line.rfind(R"("version")") == std::string_view::npos) return std::nullopt;
  if (IsTooDeep(line)) {
    if (!Json::accept(line)) return std::nullopt;
    return Invalid("the line is nested more than ", kMaxJournalNesting, " deep");
  }
  Json record = Json::parse(line);
  const Json& version = record.at("version");
  if (!version.is_number_integer() || version < kJournalVersion) return std::nullopt;
  if (version > kJournalVersion) {
    return Refusal("the line has format version ", version.dump(),
                   ", and this build reads version ", kJournalVersion,
                   "; use the build that wrote it, or search again");
  }
  for (const char* optional : {"command", "counters", "priors", "problem", "revision"}) {
    record.emplace(optional, blank[optional]);
  }
  if (!Fits(record, widest)) return std::nullopt;
  JournalEntry entry = record;
  entry.proposed = record.value("proposed", "");
  if (entry.line.size() <= kMaxJournalChoices) return entry;
  return Invalid("the line has ", entry.line.size(), " choices; the limit is ", kMaxJournalChoices);
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace lora::mcts
