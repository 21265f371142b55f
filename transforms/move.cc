#include "transforms/move.h"

#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "ir/verify/verify.h"
#include "ir/walk.h"
#include "transforms/lowering/resources.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

absl::Status CheckServes(const Pass& pass, const ir::Step* step) {
  if (step == nullptr || pass.serves == Serves::kAnyStep ||
      IsRepair(*step) == (pass.serves == Serves::kRepairs))
    return absl::OkStatus();
  return Refusal("`", step->name,
                 IsRepair(*step) ? "` is a repair, whose threads deal_columns or deal_panels "
                                   "chooses, and which gathers its own operands"
                                 : "` is not a repair");
}

absl::StatusOr<ir::Program> Rewrite(const ir::Program& program, const Move& move,
                                    const ir::Target& target) {
  LORA_RETURN_IF_ERROR(CheckServes(*move.pass, ir::FindStep(program, move.place.step)));
  LORA_ASSIGN_OR_RETURN(ir::Program result,
                        move.pass->rewrite(program, move.place, move.arguments, target));
  if (result == program) return Refusal("changes nothing");
  for (const ir::Step& step : result.steps) {
    LORA_RETURN_IF_ERROR(CheckResources(step, target));
  }
  if (const absl::Status verdict = ir::Verify(result); !verdict.ok()) {
    return absl::InternalError(absl::StrCat("the pass broke the program: ", verdict.message()));
  }
  return result;
}

}  // namespace

absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Move& move,
                                  const ir::Target& target) {
  absl::StatusOr<ir::Program> result = Rewrite(program, move, target);
  if (result.ok()) return result;
  return absl::Status(result.status().code(),
                      absl::StrCat(ToString(move), ": ", result.status().message()));
}

absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Trace& trace,
                                  const ir::Target& target) {
  ir::Program result = program;
  for (const Move& move : trace) {
    LORA_ASSIGN_OR_RETURN(result, Apply(result, move, target));
  }
  return result;
}

MoveText Spell(const Move& move) {
  MoveText text{move.pass->name, move.place.step};
  if (!move.place.gemm.empty()) text.arguments.emplace_back("product", move.place.gemm);
  for (const Parameter& parameter : move.pass->parameters) {
    if (const std::optional<int> code = parameter.given(move.arguments)) {
      text.arguments.emplace_back(parameter.name, parameter.Spell(*code));
    }
  }
  return text;
}

std::string ToString(const Move& move) { return ToString(Spell(move)); }

std::string ToString(const Trace& trace) {
  TraceText text;
  for (const Move& move : trace) text.push_back(Spell(move));
  return ToString(text);
}

Move WithAllArguments(Move move) {
  for (const Parameter& parameter : move.pass->parameters) {
    parameter.give(move.arguments, parameter.given(move.arguments).value_or(parameter.fallback));
  }
  return move;
}

}  // namespace lora::transforms
