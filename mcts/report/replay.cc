#include "mcts/report/replay.h"

#include "ir/status.h"
#include "ir/text/print.h"
#include "mcts/report/attempts.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

absl::Status AppendPrograms(ir::Program program, const JournalEntry& entry,
                            std::vector<std::string>& programs) {
  programs.push_back(ir::ToString(program));
  LORA_ASSIGN_OR_RETURN(const ir::Target target, ir::FindTarget(entry.arch));
  for (const Answer& answer : entry.line) {
    if (!IsMove(answer)) {
      programs.push_back(programs.back());
      continue;
    }
    LORA_ASSIGN_OR_RETURN(const transforms::Trace move, transforms::ParseTrace(answer.label));
    LORA_ASSIGN_OR_RETURN(program, transforms::Apply(program, move, target));
    programs.push_back(ir::ToString(program));
  }
  return absl::OkStatus();
}

}  // namespace

Replay ReplayPath(const ir::Problem& problem, const JournalEntry& entry) {
  Replay replay;
  replay.status = AppendPrograms(problem.root, entry, replay.programs);
  return replay;
}

}  // namespace lora::mcts
