// Expands the GEMMs of warp groups. Two groups that issue together also finish together, and
// leave the tensor cores idle while both promote their sums. So they take turns: ping-pong.
//
//   matmul acc += sa sb using wgmma
//     =>  await the turn; wgmma partial = sa sb; pass the turn on; wait; promote acc, partial

#ifndef TRANSFORMS_LOWERING_GROUPS_H_
#define TRANSFORMS_LOWERING_GROUPS_H_

#include "ir/program.h"

namespace lora::transforms {

ir::Block ExpandGroupMatmul(ir::Step& kernel, const ir::Matmul& matmul);
ir::Block ExpandAwait(const ir::Step& kernel, const ir::Await& await);

// Whether a GEMM may still be running, and holding its stage, when the next one starts.
bool KeepsGemmsInFlight(const ir::Step& kernel);

// `consumers`, with the first and the last signal of their ping-pong, if they play it.
ir::Block WithPingPong(const ir::Step& kernel, ir::Block consumers);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_GROUPS_H_
