// Prints the PyTorch side of an extension. All that it says of the operator comes from the problem.

#ifndef EMITTER_BINDING_H_
#define EMITTER_BINDING_H_

#include <string>

#include "absl/status/statusor.h"
#include "emitter/module.h"
#include "ir/problem/problem.h"

namespace lora::emitter {

// The PyTorch runtime, and a `forward` and `plan` that dispatch to the module's plans. It needs
// runtime/core.h and those plans before it.
absl::StatusOr<std::string> EmitDispatchingBinding(const ir::Problem& problem,
                                                   const Module& module);

// A `forward` that makes the reference's calls, and its `plan`. It needs nothing before it.
absl::StatusOr<std::string> EmitReferenceBinding(const ir::Problem& problem);

}  // namespace lora::emitter

#endif  // EMITTER_BINDING_H_
