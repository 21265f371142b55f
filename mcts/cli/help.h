// The text of mcts_cli --help.

#ifndef MCTS_CLI_HELP_H_
#define MCTS_CLI_HELP_H_

namespace lora::mcts {

const char* Help();

}  // namespace lora::mcts

#endif  // MCTS_CLI_HELP_H_
