// The entry point of a file that holds one plan, and is loaded as a shared object.

#ifndef EMITTER_ENTRY_H_
#define EMITTER_ENTRY_H_

#include <string>

#include "ir/problem/problem.h"

namespace lora::emitter {

// Exports `kPlan` of the namespace `plan` as `lora_plan()`.
std::string EmitEntry(const std::string& plan);

// The same for a caller that passes no orders, as the problem's own need no probing.
std::string EmitEntryWithOrders(const ir::Problem& problem, const std::string& plan, bool tf32);

}  // namespace lora::emitter

#endif  // EMITTER_ENTRY_H_
