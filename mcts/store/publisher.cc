#include "mcts/store/publisher.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/status.h"
#include "mcts/store/work_dir_lock.h"

namespace lora::mcts {
namespace {

// Empty if there is no such file.
absl::StatusOr<std::string> ReadIfPresent(const std::filesystem::path& path) {
  absl::StatusOr<std::string> text = ReadFile(path);
  return absl::IsNotFound(text.status()) ? std::string() : std::move(text);
}

bool IsEmitted(const std::string& text) {
  return absl::StrContains(text.substr(0, text.find('\n')), "optimized by lora-mcts");
}

// Whether the scores say which of the two is the better answer to what this run was asked.
bool CanCompare(const Merit& ours, const Merit& theirs) {
  return !theirs.speedups.empty() && theirs.gpu == ours.gpu && theirs.arch == ours.arch &&
         theirs.toolchain == ours.toolchain && theirs.rtol == ours.rtol &&
         theirs.atol == ours.atol && (theirs.no_library || !ours.no_library);
}

}  // namespace

absl::Status Publisher::Offer(const std::string& text, const Merit& merit, Progress progress) {
  const std::filesystem::path candidate = work_dir_ / "candidate.cu";
  LORA_RETURN_IF_ERROR(ReplaceFile(candidate, text));
  const std::string where = absl::StrCat("This run's file is ", candidate.string(), ".");
  outcome_ = where;
  if (!out_) return absl::OkStatus();

  const profiler::Descriptor lock = LockForPublishing(*out_);
  LORA_ASSIGN_OR_RETURN(std::string present, ReadIfPresent(*out_));
  // The re-measurement may have shown that the file which this run displaced was the better after
  // all.
  if (progress != Progress::kOnTheWay && IsOwn(present) && !runner_up_.empty() &&
      ReasonToKeep(runner_up_, text, merit, progress)) {
    LORA_RETURN_IF_ERROR(ReplaceFile(*out_, runner_up_));
    present = runner_up_;
  }
  const std::optional<std::string> flaw = FlawOf(present, merit);
  if (const std::optional<std::string> reason = ReasonToKeep(present, text, merit, progress)) {
    if (!IsOwn(present)) runner_up_ = text == baseline_ ? "" : text;
    outcome_ = absl::StrCat("Kept ", out_->string(), ": ", *reason, ". ",
                            flaw ? absl::StrCat("Do not use it: ", *flaw, ".") : where);
    return flaw && progress == Progress::kFinished ? Refusal(outcome_) : absl::OkStatus();
  }
  if (flaw) log_ << "Replacing " << out_->string() << ", since " << *flaw << ".\n";
  if (!IsOwn(present)) {
    const std::optional<Merit> theirs = MeritOf(present);
    runner_up_ = !flaw && theirs && CanCompare(merit, *theirs) && present != text ? present : "";
  }
  return ReplaceOutput(present, text);
}

absl::Status Publisher::Overwrite(const std::string& text) {
  const profiler::Descriptor lock = LockForPublishing(*out_);
  LORA_ASSIGN_OR_RETURN(const std::string present, ReadIfPresent(*out_));
  return ReplaceOutput(present, text);
}

absl::Status Publisher::ReplaceOutput(const std::string& present, const std::string& text) {
  if (present != text && !IsSpare(present) && !IsOwn(present)) {
    const std::filesystem::path copy =
        absl::StrCat(FollowLinks(*out_).string(), ".backups/", HashOf(present), ".cu");
    LORA_RETURN_IF_ERROR(ReplaceFile(copy, present, /*model=*/*out_));
    log_ << "The earlier " << out_->string() << " is saved as " << copy.string() << ".\n";
  }
  LORA_RETURN_IF_ERROR(ReplaceFile(*out_, text));
  // The same text may be an earlier run's, which this one is not free to drop.
  if (present != text) own_hash_ = HashOf(text);
  outcome_ = absl::StrCat("Wrote ", out_->string(), ".");
  return absl::OkStatus();
}

absl::Status Publisher::SetFallbacks(std::vector<std::string> texts) {
  if (!runner_up_.empty()) texts.insert(texts.begin(), runner_up_);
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

bool Publisher::IsSpare(const std::string& text) const {
  return text == baseline_ || absl::StripAsciiWhitespace(text).empty();
}

// Records of version 3 lie in the work folder, under the hash of their file.
std::optional<Merit> Publisher::MeritOf(const std::string& text) const {
  if (const std::optional<std::string> record = RecordIn(text)) return ParseRecord(*record);
  return ParseRecord(ReadFile(work_dir_ / "published" / (HashOf(text) + ".json")).value_or(""));
}

std::optional<std::string> Publisher::FlawOf(const std::string& present,
                                             const Merit& wanted) const {
  if (IsSpare(present)) return std::nullopt;
  const std::optional<Merit> theirs = MeritOf(present);
  if (theirs && theirs->problem != wanted.problem) return "it is for another problem";
  if (theirs ? theirs->revision < kRevision : IsEmitted(present) && !RecordIn(present)) {
    return "an earlier release made it, whose kernels can give wrong results (see CHANGELOG.md)";
  }
  if (theirs && (theirs->rtol > wanted.rtol || theirs->atol > wanted.atol)) {
    return "it is less accurate than was asked for";
  }
  return std::nullopt;
}

std::optional<std::string> Publisher::ReasonToKeep(const std::string& present,
                                                   const std::string& text, const Merit& merit,
                                                   Progress progress) const {
  if (IsSpare(present) || present == text || (IsOwn(present) && progress != Progress::kOnTheWay)) {
    return std::nullopt;
  }
  if (text == baseline_) return "this run found no plan";
  if (FlawOf(present, merit)) return std::nullopt;
  const std::optional<Merit> theirs = MeritOf(present);
  if (theirs && merit.gpu.empty() && !theirs->gpu.empty()) {
    return absl::StrCat("it was measured on ", theirs->gpu, ", and this run measured nothing");
  }
  if (!theirs || !(IsOwn(present) || CanCompare(merit, *theirs))) {
    if (progress == Progress::kFinished) return std::nullopt;
    return "its speed cannot be compared, and this run did not finish";
  }
  const double speed = RelativeSpeed(merit, *theirs);
  if (speed >= 1) return std::nullopt;
  return absl::StrFormat("it is from an earlier run, and this run's scores %.3f of it", speed);
}

}  // namespace lora::mcts
