// All searched passes, and replaying moves by name.

#ifndef TRANSFORMS_REGISTRY_H_
#define TRANSFORMS_REGISTRY_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/move.h"
#include "transforms/pass.h"

namespace lora::transforms {

// In the order in which a search considers them.
std::span<const Pass> Passes();

// A refusal starts with the move: "pipeline(main, stages=5): needs 122880 bytes of...".
absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Move& move,
                                  const ir::Target& target);
absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Trace& trace,
                                  const ir::Target& target);

// A table of the passes for people: phase, arguments with their defaults, and what each does.
std::string DescribePasses();

}  // namespace lora::transforms

#endif  // TRANSFORMS_REGISTRY_H_
