// What mcts_cli does beside a search. Results go to standard output, the rest to standard error.

#ifndef MCTS_CLI_COMMANDS_H_
#define MCTS_CLI_COMMANDS_H_

#include "mcts/cli/flags.h"

namespace lora::mcts {

// The text of the root program after each of `traces`, at the stage of --dump-ir.
absl::Status PrintIr(const Flags& flags, const std::vector<GivenTrace>& traces,
                     const ir::Target& target);

// Makes a plan of each of the flags' traces, and writes the file to --out, or else prints it.
absl::Status ApplyTraces(const Flags& flags, const ir::Target& target);

// Checks and times each trace at the sizes and in the modes that it serves, and prints a table.
// Goes on after a failure, and reports it at the end. --out gets the traces that passed.
absl::Status MeasureTraces(const Flags& flags, profiler::Profiler& profiler);

// Answers each line of standard input until that ends, as docs/advice.md says. A bad request gets
// an error for its answer. Only a profiler or a journal that fails ends it sooner.
absl::Status Serve(const Flags& flags, profiler::Profiler& profiler, const Clock& clock);

// Sets the bar for the highest milestone, in each mode: torch.compile's speedup over the reference.
// `python` starts the interpreter whose PyTorch the worker links, with lora_mcts on its path.
absl::Status TimeTorchCompile(const std::filesystem::path& python, Flags& flags);

}  // namespace lora::mcts

#endif  // MCTS_CLI_COMMANDS_H_
