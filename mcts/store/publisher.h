// Guards the output file: it is replaced whole, only by a better one, and nothing is lost.

#ifndef MCTS_STORE_PUBLISHER_H_
#define MCTS_STORE_PUBLISHER_H_

#include "mcts/store/files.h"
#include "mcts/store/merit.h"

namespace lora::mcts {

// How far the run that offers a file has come.
enum class Progress { kOnTheWay, kCutShort, kFinished };

class Publisher {
 public:
  // Without `out`, only the work folder is written. `baseline` is the text that may always go.
  Publisher(std::optional<std::filesystem::path> out, std::filesystem::path work_dir,
            std::string baseline, std::ostream& log)
      : out_(std::move(out)),
        work_dir_(std::move(work_dir)),
        baseline_(std::move(baseline)),
        log_(log) {}

  // Writes `text` as the work folder's candidate.cu, and as the output unless that may be better.
  // `text` is the baseline, or has `merit` as its record. A run's last offer supersedes its earlier
  // ones. Fails if a finished run has to leave an output that is not what was asked for.
  absl::Status Offer(const std::string& text, const Merit& merit, Progress progress);
  // Writes the output whatever its merit.
  absl::Status Overwrite(const std::string& text);
  // Writes fallbacks/1.cu and so on, in place of all earlier ones. The first is the file that the
  // output was preferred to, if there is one.
  absl::Status SetFallbacks(std::vector<std::string> texts);

  // Where the last offer went, and why, in a sentence.
  const std::string& outcome() const { return outcome_; }

 private:
  // Needs the lock for publishing.
  absl::Status ReplaceOutput(const std::string& present, const std::string& text);
  bool IsOwn(const std::string& text) const { return HashOf(text) == own_hash_; }
  // Whether replacing it loses nothing.
  bool IsSpare(const std::string& text) const;
  std::optional<Merit> MeritOf(const std::string& text) const;
  // Why `present` will not do, however fast it is; nothing if it will.
  std::optional<std::string> FlawOf(const std::string& present, const Merit& wanted) const;
  // Why `present` must stay as it is; nothing if it may be replaced.
  std::optional<std::string> ReasonToKeep(const std::string& present, const std::string& text,
                                          const Merit& merit, Progress progress) const;

  std::optional<std::filesystem::path> out_;
  std::filesystem::path work_dir_;
  std::string baseline_;
  std::ostream& log_;
  std::string own_hash_;   // Of the output, when this run wrote it.
  std::string runner_up_;  // The good file that the output displaced, or the offer that it beat.
  std::string outcome_;
};

}  // namespace lora::mcts

#endif  // MCTS_STORE_PUBLISHER_H_
