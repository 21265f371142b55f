// All passes, and reading their moves from text.

#ifndef TRANSFORMS_REGISTRY_H_
#define TRANSFORMS_REGISTRY_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "transforms/move.h"
#include "transforms/pass.h"
#include "transforms/trace_text.h"

namespace lora::transforms {

// In the order in which a search considers them.
std::span<const Pass* const> Passes();

// Whether a search decides on `a` before `b`.
bool Precedes(const Pass* a, const Pass* b);

// Fails for a pass, an argument or a value that does not exist.
absl::StatusOr<Move> Resolve(const MoveText& text);

// An error of these starts with the move.
absl::StatusOr<Trace> Resolve(const TraceText& text);
absl::StatusOr<Trace> ParseTrace(const std::string& text);

// A table of the passes for people: phase, arguments with their defaults, and what each does.
std::string DescribePasses();

}  // namespace lora::transforms

#endif  // TRANSFORMS_REGISTRY_H_
