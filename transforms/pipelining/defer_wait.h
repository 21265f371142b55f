// Keeps one `wgmma` in flight: a warp group starts the next tile's before it waits for this one's,
// so the tensor cores never wait for it. Each stage is then released one tile later.
//
//   for kt { wait s; matmul acc += s; await acc; release s }
//     =>  for kt { wait s; matmul acc += s; await acc pending 1; if kt > 0 { release s } }
//         await acc; release s
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_DEFER_WAIT_H_
#define TRANSFORMS_PIPELINING_DEFER_WAIT_H_

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> DeferWait(ir::Program program, const Place& place);

extern const PassOf<> kDeferWaitPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_DEFER_WAIT_H_
