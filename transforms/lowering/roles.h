// Parts a block with producers in two, which share only their ring and its mbarriers.
//
//   for kt { acquire; copy s; commit; wait; matmul s; release }
//     =>  if producer { for kt { await empty; copy s, reporting to full } }
//         else        { for kt { await full; matmul s; arrive at empty } }
//
// Each side counts the stages that it has been through, so the ring runs on from one chain or tile
// to the next. Consumers that load from a ring which TMA fills make a proxy fence before they
// arrive.

#ifndef TRANSFORMS_LOWERING_ROLES_H_
#define TRANSFORMS_LOWERING_ROLES_H_

#include "ir/program.h"

namespace lora::transforms {

// `kernel` has its shared memory planned, and its other rings synchronised.
ir::Step AssignRoles(const ir::Program& program, ir::Step kernel);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_ROLES_H_
