// Expands the products of warp groups. Two groups that issue together also finish together, and
// leave the tensor cores idle while both promote their sums. So they pass a turn round.
//
//   matmul acc += sa sb using wgmma
//     =>  await the turn; wgmma partial = sa sb; pass the turn on; wait; promote acc, partial

#ifndef TRANSFORMS_LOWERING_GROUPS_H_
#define TRANSFORMS_LOWERING_GROUPS_H_

#include "ir/program.h"

namespace lora::transforms {

ir::Block ExpandGroupMatmul(ir::Step& kernel, const ir::Matmul& matmul);

// `consumers`, after making the turn and before taking it away, if they need one.
ir::Block WithTurn(const ir::Step& kernel, ir::Block consumers);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_GROUPS_H_
