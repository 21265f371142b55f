// mcts_cli --replay.

#ifndef MCTS_CLI_REPLAY_H_
#define MCTS_CLI_REPLAY_H_

#include <ostream>

#include "absl/status/status.h"
#include "mcts/cli/flags.h"

namespace lora::mcts {

// Prints one JSON object, with the best speedup so far after each trial of each seed.
absl::Status PrintReplay(const Flags& flags, std::ostream& out);

}  // namespace lora::mcts

#endif  // MCTS_CLI_REPLAY_H_
