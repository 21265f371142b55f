// The IR along a path. The journal holds only moves, so this build's passes make them again.

#ifndef MCTS_REPORT_REPLAY_H_
#define MCTS_REPORT_REPLAY_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/problem/problem.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

struct Replay {
  std::vector<std::string> programs;  // The root's text, and then that after each decision.
  absl::Status status;                // Why `programs` ends early, if it does.
};

Replay ReplayPath(const ir::Problem& problem, const JournalEntry& entry);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_REPLAY_H_
