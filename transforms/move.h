// Applying moves, and their text.

#ifndef TRANSFORMS_MOVE_H_
#define TRANSFORMS_MOVE_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/pass.h"
#include "transforms/trace_text.h"

namespace lora::transforms {

// The result is verified, and fits the target. A refusal starts with the move:
// "pipeline(main, stages=5): needs 122880 bytes of...".
absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Move& move,
                                  const ir::Target& target);
absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Trace& trace,
                                  const ir::Target& target);

// With the arguments that were given, in the order of the pass's parameters.
MoveText Spell(const Move& move);

std::string ToString(const Move& move);
std::string ToString(const Trace& trace);

// The same move with every argument given, so that equal moves have equal text.
Move WithAllArguments(Move move);

}  // namespace lora::transforms

#endif  // TRANSFORMS_MOVE_H_
