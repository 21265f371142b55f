// Turns the operations of rings into barriers and groups of asynchronous copies.
//
//   commit    =>  cp.async.commit, if the ring has asynchronous copies
//   wait      =>  cp.async.wait likewise, then a barrier, so that every thread sees every copy
//   acquire   =>  a barrier, if a stage may have been released since the last one
//   release   =>  nothing
//
// TMA may still be reading a stage that was released after a late store. So the first
// barrier after a release waits for it too, as does the end of the block.
//
// A ring that producers fill is left as it is, and they take no part in the barriers of the others.

#ifndef TRANSFORMS_LOWERING_SYNCHRONISE_H_
#define TRANSFORMS_LOWERING_SYNCHRONISE_H_

#include "ir/program.h"

namespace lora::transforms {

inline constexpr int kConsumersBarrier = 1;

ir::Step Synchronise(ir::Step kernel);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_SYNCHRONISE_H_
