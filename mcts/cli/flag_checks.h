// Which flags may be given together. flags.cc checks each by itself.

#ifndef MCTS_CLI_FLAG_CHECKS_H_
#define MCTS_CLI_FLAG_CHECKS_H_

#include "absl/status/status.h"
#include "mcts/cli/flags.h"

namespace lora::mcts {

absl::Status CheckTogether(const Flags& flags);

}  // namespace lora::mcts

#endif  // MCTS_CLI_FLAG_CHECKS_H_
