// Prints a root program as C++ on PyTorch's tensors, which bear the names of its inputs. The root
// must obey the rules of ir/problem/file.h.

#ifndef EMITTER_REFERENCE_H_
#define EMITTER_REFERENCE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::emitter {

// Such as "m, k".
std::string List(const std::vector<ir::Expr>& exprs);

// Statements that read the sizes off the inputs, check every shape, and return the sizes.
std::string EmitShapeChecks(const ir::Program& root);

// Statements that make the root's library calls and return its outputs.
absl::StatusOr<std::string> EmitReferenceCalls(const ir::Program& root);

}  // namespace lora::emitter

#endif  // EMITTER_REFERENCE_H_
