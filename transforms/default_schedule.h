// A plain schedule for the auxiliary steps that a trace leaves open. A pass can thus add such a
// step and still replay the traces that were stored before it did.

#ifndef TRANSFORMS_DEFAULT_SCHEDULE_H_
#define TRANSFORMS_DEFAULT_SCHEDULE_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/move.h"

namespace lora::transforms {

// Whether the step is open, beyond the library, and either has no GEMM or is the exact step
// behind a fast path.
bool NeedsDefaultSchedule(const ir::Step& step);

// The moves that make a kernel of one. GEMMs are computed by FMA, in one chain.
Trace DefaultMoves(const ir::Program& program, const ir::Step& step);

// Makes a kernel of every such step.
absl::StatusOr<ir::Program> WithDefaultSchedules(const ir::Program& program,
                                                 const ir::Target& target);

}  // namespace lora::transforms

#endif  // TRANSFORMS_DEFAULT_SCHEDULE_H_
