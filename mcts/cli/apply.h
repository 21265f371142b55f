// --apply: from given traces to a file, and perhaps to measurements, with no search.

#ifndef MCTS_CLI_APPLY_H_
#define MCTS_CLI_APPLY_H_

#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "mcts/cli/flags.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// The text of the root program after `trace`.
absl::StatusOr<std::string> DumpIr(const ir::Problem& problem, const transforms::TraceText& trace,
                                   const ir::Target& target, IrStage stage);

// Makes a plan of each of the flags' traces, and writes the file to --out, or else to `out`.
absl::Status ApplyTraces(const ir::Problem& problem, const Flags& flags, const ir::Target& target,
                         std::ostream& out, std::ostream& log);

// Checks and times each trace at the sizes and in the modes that it serves, and prints a table.
// Goes on after a failure, and reports it at the end. --out gets the traces that passed.
absl::Status MeasureTraces(const ir::Problem& problem, const Flags& flags,
                           profiler::Profiler& profiler, std::ostream& out, std::ostream& log);

}  // namespace lora::mcts

#endif  // MCTS_CLI_APPLY_H_
