#include "mcts/store/merit.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "ir/problem/file.h"
#include "mcts/search/statistics.h"
#include "mcts/store/files.h"

namespace lora::mcts {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Merit, gpu, arch, toolchain, no_library, speedups, rtol, atol,
                                   problem, revision)

namespace {

constexpr int kRecordVersion = 4;
constexpr int kOldestRecordVersion = 3;

constexpr char kHeading[] =
    "// The record by which lora-mcts judges whether a later file is better:";

// What a call gets. The file falls back on the reference wherever it has no plan, or a slower one
// that it was not told to prefer.
double CallSpeedup(const Merit& merit, const std::string& key) {
  if (!merit.speedups.contains(key)) return 1;
  return merit.no_library ? merit.speedups.at(key) : std::max(merit.speedups.at(key), 1.0);
}

// What the plans alone achieve. A size without one is all but lost.
double PlanSpeedup(const Merit& merit, const std::string& key) {
  constexpr double kUnserved = 0.01;
  return merit.speedups.contains(key) ? merit.speedups.at(key) : kUnserved;
}

}  // namespace

std::string IdOf(ir::Problem problem) {
  if (!problem.flags.empty()) return problem.flags;
  const ir::Problem lora = ir::LoraProblem();
  problem.rtol = lora.rtol;
  problem.atol = lora.atol;
  const std::string text = ir::ToString(problem);
  if (text == ir::ToString(lora)) return "";
  return absl::StrCat("--program (", problem.root.name, ", ", HashOf(text), ")");
}

Merit MeritOn(const profiler::Platform& platform, const ir::Problem& problem, bool no_library) {
  return {.gpu = platform.gpu,
          .arch = platform.target.Name(),
          .toolchain = platform.toolchain,
          .no_library = no_library,
          .rtol = problem.rtol,
          .atol = problem.atol,
          .problem = IdOf(problem)};
}

std::string SpeedupKey(profiler::MathMode mode, int64_t d) {
  return absl::StrCat(ToString(mode), "/", d);
}

double RelativeSpeed(const Merit& ours, const Merit& theirs) {
  std::set<std::string> keys;
  for (const Merit* merit : {&ours, &theirs}) {
    for (const auto& [key, speedup] : merit->speedups) keys.insert(key);
  }
  if (keys.empty()) return 1;
  const auto ratio_by = [&](const auto& speedup) {
    return GeometricMean(keys,
                         [&](auto& key) { return speedup(ours, key) / speedup(theirs, key); });
  };
  const double by_calls = ratio_by(CallSpeedup);
  return ours.no_library || by_calls == 1 ? ratio_by(PlanSpeedup) : by_calls;
}

std::string WithRecord(const std::string& text, const Merit& merit) {
  nlohmann::json record = merit;
  record["version"] = kRecordVersion;
  const std::string json = record.dump(1, ' ', false, nlohmann::json::error_handler_t::replace);
  return absl::StrCat(text, "\n", kHeading, "\n// ", absl::StrReplaceAll(json, {{"\n", "\n// "}}),
                      "\n");
}

std::optional<std::string> RecordIn(const std::string& text) {
  const size_t start = text.rfind(kHeading);
  if (start == std::string::npos) return std::nullopt;
  std::string json;
  const absl::string_view foot = absl::StripPrefix(absl::string_view(text).substr(start), kHeading);
  for (const absl::string_view line : absl::StrSplit(foot, '\n')) {
    absl::StrAppend(&json, absl::StripPrefix(line, "//"));
    if (absl::StartsWith(line, "// }")) break;  // The user may have added to the file.
  }
  return json;
}

std::optional<Merit> ParseRecord(const std::string& json) {
  try {
    nlohmann::json record = nlohmann::json::parse(json);
    const int version = record.at("version");
    if (version < kOldestRecordVersion || version > kRecordVersion) return std::nullopt;
    if (version < 4) record["revision"] = 0;
    return record.get<Merit>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace lora::mcts
