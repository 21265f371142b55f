// Sends a kernel's result through shared memory. A tensor core's lanes each hold two elements of a
// row, and from there whole lines can be stored instead.
//
//   map Y[tile] = acc + low
//     =>  acquire s; map s = acc + low; commit s; wait s; copy Y[tile] <- s; release s
//
// With `tma` TMA stores the lines, which must then be aligned. With `tma_late` the
// block also goes on to its next tile meanwhile, and waits only when it needs s again.
//
// Bit-preserving.

#ifndef TRANSFORMS_MEMORY_STAGE_RESULT_H_
#define TRANSFORMS_MEMORY_STAGE_RESULT_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

enum class ResultCopies { kThreads, kTma, kTmaLate };

absl::StatusOr<ir::Program> StageResult(ir::Program program, const std::string& step,
                                        ResultCopies copies, const ir::Target& target);

struct StageResultArgs {
  Default<ResultCopies::kThreads> copies;
};
extern const PassOf<StageResultArgs> kStageResultPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_STAGE_RESULT_H_
