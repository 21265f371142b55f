// Written with nlohmann/json, like the worker's messages. Read with simdjson, since nlohmann/json
// would take many times as long to open a large journal.

#include "mcts/journal_line.h"

#include <simdjson.h>

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "ir/status.h"
#include "profiler/wire.h"

namespace lora::mcts {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, decision, label)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JournalEntry, run, command, seed, elapsed_s, is_final, tree,
                                   size_class, mode, gpu, arch, toolchain, timer, line, trace, hash,
                                   verdict, detail, bit_identical, reward, timings, counters,
                                   priors, problem)

namespace {

using Json = simdjson::dom::element;

// Takes the fields of one object. Each `Read` below says whether its JSON has the right form.
// Inlining turns the comparison with a key into a few instructions.
class Fields {
 public:
  explicit Fields(simdjson::dom::object object)
      : object_(object), next_(object.begin()), end_(object.end()) {}

  template <typename T>
  [[gnu::always_inline]] bool Need(std::string_view key, T& value) {
    Json json;
    return Find(key, json) && Read(json, value);
  }

  template <typename T>
  bool Allow(std::string_view key, T& value) {
    Json json;
    return !Find(key, json) || Read(json, value);
  }

 private:
  // Keys are written in alphabetical order, so asking in that order needs no search.
  [[gnu::always_inline]] bool Find(std::string_view key, Json& json) {
    if (next_ == end_ || !next_.key_equals(key)) return !object_.at_key(key).get(json);
    json = next_.value();
    ++next_;
    return true;
  }

  template <typename T>
  static bool Read(Json json, T& value);
  template <typename T>
  static bool Read(Json json, std::vector<T>& values);
  static bool Read(Json json, std::map<std::string, double>& values);
  static bool Read(Json json, std::string& value);
  static bool Read(Json json, int& value);

  simdjson::dom::object object_;
  simdjson::dom::object::iterator next_;
  simdjson::dom::object::iterator end_;
};

// These unpack their records, in the order of declaration, so that a new field cannot be forgotten.

bool ReadFields(Fields in, Answer& answer) {
  auto& [decision, label] = answer;
  return in.Need("decision", decision) && in.Need("label", label);
}

bool ReadFields(Fields in, profiler::KernelRecord& kernel) {
  auto& [name, ms, blocks, threads, registers, shared_bytes, local_bytes] = kernel;
  return in.Need("blocks", blocks) && in.Need("local_bytes", local_bytes) && in.Need("ms", ms) &&
         in.Need("name", name) && in.Need("registers", registers) &&
         in.Need("shared_bytes", shared_bytes) && in.Need("threads", threads);
}

bool ReadFields(Fields in, profiler::Timing& timing) {
  auto& [d, family, ms, reference_ms, kernels] = timing;
  return in.Need("d", d) && in.Need("family", family) && in.Need("kernels", kernels) &&
         in.Need("ms", ms) && in.Need("reference_ms", reference_ms);
}

bool ReadFields(Fields in, profiler::Counters& counters) {
  auto& [kernel, ms, tensor, fma, issue, shared, l2, dram, bank_conflicts, occupancy, stalls] =
      counters;
  return in.Need("bank_conflicts", bank_conflicts) && in.Need("dram", dram) &&
         in.Need("fma", fma) && in.Need("issue", issue) && in.Need("kernel", kernel) &&
         in.Need("l2", l2) && in.Need("ms", ms) && in.Need("occupancy", occupancy) &&
         in.Need("shared", shared) && in.Need("stalls", stalls) && in.Need("tensor", tensor);
}

bool ReadFields(Fields in, JournalEntry& entry) {
  auto& [run, command, seed, elapsed_s, is_final, tree, size_class, mode, gpu, arch, toolchain,
         timer, line, priors, trace, hash, verdict, detail, bit_identical, reward, timings,
         counters, problem] = entry;
  return in.Need("arch", arch) && in.Need("bit_identical", bit_identical) &&
         in.Allow("command", command) && in.Allow("counters", counters) &&
         in.Need("detail", detail) && in.Need("elapsed_s", elapsed_s) && in.Need("gpu", gpu) &&
         in.Need("hash", hash) && in.Need("is_final", is_final) && in.Need("line", line) &&
         in.Need("mode", mode) && in.Allow("priors", priors) && in.Allow("problem", problem) &&
         in.Need("reward", reward) && in.Need("run", run) && in.Need("seed", seed) &&
         in.Need("size_class", size_class) && in.Need("timer", timer) &&
         in.Need("timings", timings) && in.Need("toolchain", toolchain) &&
         in.Need("trace", trace) && in.Need("tree", tree) && in.Need("verdict", verdict);
}

template <typename T>
bool Fields::Read(Json json, T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return !json.get(value);
  } else {
    simdjson::dom::object object;
    return !json.get(object) && ReadFields(Fields(object), value);
  }
}

template <typename T>
bool Fields::Read(Json json, std::vector<T>& values) {
  simdjson::dom::array array;
  if (json.get(array)) return false;
  values.reserve(array.size());
  for (const Json each : array) {
    if (!Read(each, values.emplace_back())) return false;
  }
  return true;
}

bool Fields::Read(Json json, std::map<std::string, double>& values) {
  simdjson::dom::object object;
  if (json.get(object)) return false;
  for (const simdjson::dom::key_value_pair field : object) {
    if (!Read(field.value, values.emplace_hint(values.end(), field.key, 0)->second)) return false;
  }
  return true;
}

bool Fields::Read(Json json, std::string& value) {
  std::string_view text;
  if (json.get(text)) return false;
  value = std::string(text);  // Takes less memory than growing the empty string would.
  return true;
}

bool Fields::Read(Json json, int& value) {
  int64_t wide = 0;
  if (json.get(wide) || !std::in_range<int>(wide)) return false;
  value = static_cast<int>(wide);
  return true;
}

}  // namespace

std::string ToJournalLine(const JournalEntry& entry) {
  nlohmann::json record = entry;
  record["version"] = kJournalVersion;
  return profiler::protocol::ToLine(record);
}

absl::StatusOr<std::optional<JournalEntry>> ParseJournalLine(std::string_view line) {
  thread_local simdjson::dom::parser parser;  // Keeps its buffers from line to line.
  simdjson::error_code error = simdjson::SUCCESS;
  // Its count of levels includes the document.
  if (parser.max_depth() != kMaxJournalNesting + 1) {
    error = parser.allocate(line.size(), kMaxJournalNesting + 1);
  }
  simdjson::dom::object record;
  if (!error) error = parser.parse(line.data(), line.size()).get(record);
  if (error == simdjson::DEPTH_ERROR) {
    return Invalid("the line is nested more than ", kMaxJournalNesting, " deep");
  }
  if (error == simdjson::MEMALLOC) return absl::ResourceExhaustedError("out of memory");
  int64_t version = 0;
  if (error || record["version"].get(version) || version < kJournalVersion) return std::nullopt;
  if (version > kJournalVersion) {
    return Refusal("the line has format version ", version, ", and this build reads version ",
                   kJournalVersion, "; use the build that wrote it, or search again");
  }
  std::optional<JournalEntry> entry(std::in_place);
  if (!ReadFields(Fields(record), *entry)) return std::nullopt;
  return entry;
}

}  // namespace lora::mcts
