// Follows one warp through a lowered kernel, and counts what it asks of each part of an SM.

#ifndef PROFILER_MODEL_WARP_TRACE_H_
#define PROFILER_MODEL_WARP_TRACE_H_

#include "ir/case.h"
#include "ir/program.h"

namespace lora::profiler {

struct WarpDemand {
  double issue_slots = 0;
  double scalar_fmas = 0;  // Multiply-adds, over all lanes.
  double tensor_fmas = 0;  // One for each pair of 32-bit words, whatever is packed into them.
  double integer_tensor_fmas = 0;
  double wavefronts = 0;    // Passes through shared memory and L1; a bank conflict adds one.
  double global_bytes = 0;  // To and from L2.
  double stall_cycles = 0;  // At barriers, and on loads that the kernel's own work does not cover.
};

// The first warp of a block in the middle of the grid. Long loops are sampled. Every mask that it
// loads is `masks_set`.
WarpDemand TraceWarp(const ir::Program& lowered, const ir::Step& kernel, const ir::Case& values,
                     bool masks_set = true);

}  // namespace lora::profiler

#endif  // PROFILER_MODEL_WARP_TRACE_H_
