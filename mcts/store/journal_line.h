// One entry of the journal as a line of JSON, and back.

#ifndef MCTS_STORE_JOURNAL_LINE_H_
#define MCTS_STORE_JOURNAL_LINE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

inline constexpr int kJournalVersion = 1;
inline constexpr size_t kMaxJournalLineBytes = size_t{16} << 20;
inline constexpr int kMaxJournalNesting = 32;  // Of arrays and objects, the line's own included.
// Several times what a plan needs. The trees are walked by recursion, a level for each choice.
inline constexpr size_t kMaxJournalChoices = 1000;

std::string ToJournalLine(const JournalEntry& entry);

// Nothing for a damaged line. Fails for one of a later version, or one past a limit.
absl::StatusOr<std::optional<JournalEntry>> ParseJournalLine(std::string_view line);

absl::Status CheckChoices(const JournalEntry& entry);

}  // namespace lora::mcts

#endif  // MCTS_STORE_JOURNAL_LINE_H_
