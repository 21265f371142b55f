// Turns the operations of rings into barriers and groups of asynchronous copies.
//
//   commit    =>  cp.async.commit, if the ring has asynchronous copies
//   wait      =>  cp.async.wait likewise, then a barrier, so that every thread sees every copy
//   acquire   =>  a barrier, if a stage may have been released since the last one
//   release   =>  a wait for TMA, if that stores from the ring
//
// TMA may still be reading a stage whose release left that pending. So the first
// barrier after such a release waits for it, as does the end of the block.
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
