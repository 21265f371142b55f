// Overlaps a loop's copies to shared memory with its arithmetic. Two stages is double buffering.
//
//   for kt { acquire; copy s <- a[kt]; commit; wait; matmul s; release }
//     =>  acquire; copy s@0 <- a[0]; commit
//         for kt { wait; acquire; copy s@(kt + 1) <- a[kt + 1]; matmul s@kt; commit; release }
//
// A copy becomes asynchronous if `async` allows it, the target has such copies, and it keeps its
// width. Any other loads to registers before the arithmetic, and stores from them after it.
//
// Bit-preserving: the order of summation is unchanged.

#ifndef TRANSFORMS_PIPELINING_PIPELINE_H_
#define TRANSFORMS_PIPELINING_PIPELINE_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Pipeline(ir::Program program, const Place& place, int stages,
                                     bool async, const ir::Target& target);

bool HasAsyncCopies(const ir::Target& target);

struct PipelineArgs {
  Default<2> stages;
  Default<true> async;
};
extern const PassOf<PipelineArgs> kPipelinePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_PIPELINE_H_
