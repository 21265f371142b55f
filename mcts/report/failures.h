// A run's failures, by kind and cause.

#ifndef MCTS_REPORT_FAILURES_H_
#define MCTS_REPORT_FAILURES_H_

#include <string>
#include <vector>

#include "mcts/store/journal.h"

namespace lora::mcts {

// Failures whose messages differ only in their numbers.
struct FailureCause {
  int count = 0;
  const JournalEntry* example = nullptr;
};

struct FailureKind {
  std::string verdict;
  std::string meaning;
  int count = 0;
  std::vector<FailureCause> causes;  // The commonest first.
};

// Dead ends and finalists count too. The commonest kind comes first.
std::vector<FailureKind> GroupFailures(const Entries& entries);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_FAILURES_H_
