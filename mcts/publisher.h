// Guards the output file: it is replaced whole, only by a better one, and nothing is lost.
//
// What is known of a file is kept in the work folder under the hash of its text, so a record can
// never describe a file that has changed since.

#ifndef MCTS_PUBLISHER_H_
#define MCTS_PUBLISHER_H_

#include <filesystem>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lora::mcts {

// What a file was made for, and how fast it is.
struct Merit {
  std::string gpu;  // Empty if nothing was measured.
  std::string arch;
  std::string toolchain;
  bool no_library = false;
  std::map<std::string, double> speedups;  // By mode and size, as "fp32/4096".
  double rtol = 0;                         // Both are zero for an exact file.
  double atol = 0;
  std::string problem;  // Empty for the default one.
};

class Publisher {
 public:
  // Without `out`, only the work folder is written. `baseline` is the text that may always go.
  Publisher(std::optional<std::filesystem::path> out, std::filesystem::path work_dir,
            std::string baseline, std::ostream& log);

  // Writes `text` as the work folder's candidate.cu, and as the output unless that is better. A
  // run's final offer supersedes its earlier ones.
  absl::Status Offer(const std::string& text, const Merit& merit, bool is_final);
  // Writes the output whatever its merit.
  absl::Status Overwrite(const std::string& text);
  // Writes fallbacks/1.cu and so on, in place of all earlier ones.
  absl::Status SetFallbacks(const std::vector<std::string>& texts);

  // Where the last offer went, and why, in a sentence.
  const std::string& outcome() const { return outcome_; }

 private:
  // Needs the lock for publishing.
  absl::Status ReplaceOutput(const std::string& text);
  std::filesystem::path RecordPath(const std::string& hash) const;
  std::optional<Merit> ReadRecord(const std::string& hash) const;
  // Why the output must stay as it is; nothing if it may be replaced.
  std::optional<std::string> ReasonToKeep(const std::string& present, const std::string& text,
                                          const Merit& merit, bool is_final) const;

  std::optional<std::filesystem::path> out_;
  std::filesystem::path work_dir_;
  std::string baseline_;
  std::ostream& log_;
  std::string own_hash_;  // Of the output, when this run wrote it.
  std::string outcome_;
};

}  // namespace lora::mcts

#endif  // MCTS_PUBLISHER_H_
