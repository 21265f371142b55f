#include "mcts/publisher.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/status.h"
#include "mcts/files.h"
#include "mcts/work_dir_lock.h"

namespace lora::mcts {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Merit, gpu, arch, toolchain, no_library, speedups, rtol, atol,
                                   problem)

namespace {

constexpr int kRecordVersion = 3;
constexpr double kVersion1Tolerance = 1e-4;  // The only one that there was.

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

// The speed of `ours` over that of `theirs`, at every size that either was made for.
double RelativeSpeed(const Merit& ours, const Merit& theirs) {
  std::set<std::string> keys;
  for (const Merit* merit : {&ours, &theirs}) {
    for (const auto& [key, speedup] : merit->speedups) keys.insert(key);
  }
  const auto ratio_by = [&](const auto& speedup) {
    double logarithms = 0;
    for (const std::string& key : keys) {
      logarithms += std::log(speedup(ours, key) / speedup(theirs, key)) / keys.size();
    }
    return std::exp(logarithms);
  };
  const double by_calls = ratio_by(CallSpeedup);
  return ours.no_library || by_calls == 1 ? ratio_by(PlanSpeedup) : by_calls;
}

// Nothing if there is no such file.
absl::StatusOr<std::optional<std::string>> ReadIfPresent(const std::filesystem::path& path) {
  absl::StatusOr<std::string> text = ReadFile(path);
  if (absl::IsNotFound(text.status())) return std::nullopt;
  LORA_RETURN_IF_ERROR(text.status());
  return *std::move(text);
}

}  // namespace

Publisher::Publisher(std::optional<std::filesystem::path> out, std::filesystem::path work_dir,
                     std::string baseline, std::ostream& log)
    : out_(std::move(out)),
      work_dir_(std::move(work_dir)),
      baseline_(std::move(baseline)),
      log_(log) {}

absl::Status Publisher::Offer(const std::string& text, const Merit& merit, bool is_final) {
  const std::filesystem::path candidate = work_dir_ / "candidate.cu";
  LORA_RETURN_IF_ERROR(ReplaceFile(candidate, text));
  outcome_ = absl::StrCat("This run's file is ", candidate.string(), ".");
  if (!out_) return absl::OkStatus();

  const profiler::Descriptor lock = LockForPublishing(work_dir_);
  LORA_ASSIGN_OR_RETURN(const std::optional<std::string> present, ReadIfPresent(*out_));
  if (const auto reason = present ? ReasonToKeep(*present, text, merit, is_final) : std::nullopt) {
    outcome_ = absl::StrCat("Kept ", out_->string(), ": ", *reason, ". ", outcome_);
    return absl::OkStatus();
  }
  // The record goes first, so that a kill never leaves the output without one.
  nlohmann::json record = merit;
  record["version"] = kRecordVersion;
  LORA_RETURN_IF_ERROR(ReplaceFile(RecordPath(HashOf(text)), record.dump(1) + "\n"));
  const std::string superseded = own_hash_;
  LORA_RETURN_IF_ERROR(ReplaceOutput(text));
  if (!superseded.empty() && superseded != own_hash_) {
    std::error_code ignored;  // A stale record describes no file, and does no harm.
    std::filesystem::remove(RecordPath(superseded), ignored);
  }
  return absl::OkStatus();
}

absl::Status Publisher::Overwrite(const std::string& text) {
  const profiler::Descriptor lock = LockForPublishing(work_dir_);
  return ReplaceOutput(text);
}

absl::Status Publisher::ReplaceOutput(const std::string& text) {
  LORA_ASSIGN_OR_RETURN(const std::optional<std::string> present, ReadIfPresent(*out_));
  if (present && *present != text && *present != baseline_ && HashOf(*present) != own_hash_) {
    const std::filesystem::path copy = work_dir_ / "replaced" / (HashOf(*present) + ".cu");
    LORA_RETURN_IF_ERROR(ReplaceFile(copy, *present));
    log_ << "The earlier " << out_->string() << " is saved as " << copy.string() << ".\n";
  }
  LORA_RETURN_IF_ERROR(ReplaceFile(*out_, text));
  own_hash_ = HashOf(text);
  outcome_ = absl::StrCat("Wrote ", out_->string(), ".");
  return absl::OkStatus();
}

absl::Status Publisher::SetFallbacks(const std::vector<std::string>& texts) {
  const std::filesystem::path folder = work_dir_ / "fallbacks";
  const auto path_of = [&](size_t i) { return folder / absl::StrCat(i + 1, ".cu"); };
  // All of them first, so that a kill or a full disk never leaves a mixture of two runs' files.
  constexpr size_t kMostFallbacks = 9;  // run.sh looks no further.
  std::error_code ignored;
  for (size_t i = 0; i < kMostFallbacks; ++i) std::filesystem::remove(path_of(i), ignored);
  for (size_t i = 0; i < texts.size(); ++i) {
    LORA_RETURN_IF_ERROR(ReplaceFile(path_of(i), texts[i]));
  }
  return absl::OkStatus();
}

std::filesystem::path Publisher::RecordPath(const std::string& hash) const {
  return work_dir_ / "published" / (hash + ".json");
}

// A record that is damaged, or of an unknown version, is as good as none.
std::optional<Merit> Publisher::ReadRecord(const std::string& hash) const {
  try {
    nlohmann::json record = nlohmann::json::parse(ReadFile(RecordPath(hash)).value_or(""));
    const int version = record.at("version");
    if (version < 1 || version > kRecordVersion) return std::nullopt;
    if (version < 2) record["rtol"] = record["atol"] = kVersion1Tolerance;
    if (version < 3) record["problem"] = "";
    return record.get<Merit>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::optional<std::string> Publisher::ReasonToKeep(const std::string& present,
                                                   const std::string& text, const Merit& merit,
                                                   bool is_final) const {
  const std::string hash = HashOf(present);
  if (present == baseline_ || present == text || (hash == own_hash_ && is_final)) {
    return std::nullopt;
  }
  const std::optional<Merit> theirs = ReadRecord(hash);
  // A file for another problem, or less accurate than was asked for, is worse than even the
  // baseline.
  const bool unfit = theirs && (theirs->problem != merit.problem || theirs->rtol > merit.rtol ||
                                theirs->atol > merit.atol);
  if (unfit && (is_final || text != baseline_)) return std::nullopt;
  if (text == baseline_) return "this run found no plan";
  if (!theirs) return std::nullopt;
  if (merit.gpu.empty() && !theirs->gpu.empty()) {
    return absl::StrCat("it was measured on ", theirs->gpu, ", and this run measured nothing");
  }
  if (theirs->gpu != merit.gpu || theirs->arch != merit.arch ||
      theirs->toolchain != merit.toolchain) {
    return std::nullopt;
  }
  // That file is not what was asked for, however fast it is. It stays until this one is ready.
  if ((merit.no_library && !theirs->no_library) || merit.rtol != theirs->rtol ||
      merit.atol != theirs->atol) {
    return is_final ? std::nullopt : std::optional<std::string>("this run is not finished");
  }
  const double speed = RelativeSpeed(merit, *theirs);
  if (speed >= 1) return std::nullopt;
  return absl::StrFormat("it is from an earlier run, and this run's scores %.3f of it", speed);
}

}  // namespace lora::mcts
