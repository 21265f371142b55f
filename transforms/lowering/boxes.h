// Expands a copy that TMA makes, into one call for each box of its tile.

#ifndef TRANSFORMS_LOWERING_BOXES_H_
#define TRANSFORMS_LOWERING_BOXES_H_

#include "ir/program.h"

namespace lora::transforms {

// For one thread. The boxes report to `mbarrier`.
ir::Block LoadBoxes(const ir::Program& program, const ir::Step& kernel, const ir::Map& copy,
                    const ir::Operand& mbarrier);

// For all threads. The first stores the boxes, and in AwaitStores waits until they have been read.
ir::Block StoreBoxes(const ir::Program& program, const ir::Step& kernel, const ir::Map& copy);
ir::Stmt AwaitStores();

bool IsBoxStore(const ir::Map& map);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_BOXES_H_
