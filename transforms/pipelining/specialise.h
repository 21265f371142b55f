// Gives a kernel four more warps, which do nothing but fill its first GEMM's ring. They run as
// many stages ahead as it has, and no barrier holds the whole block any more.
//
//   kernel warps 8 { for kt { acquire; copy s <- a[kt]; commit; wait; matmul s; release } }
//     =>  kernel warps 8 producers 4 { ... copy s@kt <- a[kt] using tma.load async ... }
//
// The loop keeps its text, and lowering distributes its statements. With `tma`, one thread has
// TMA move whole tiles. That needs aligned lines, and no limit but the matrix's own edge.
// Otherwise all the producers use `cp.async`, on one stage at a time.
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_SPECIALISE_H_
#define TRANSFORMS_PIPELINING_SPECIALISE_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Specialise(ir::Program program, const std::string& step, int stages,
                                       bool tma, const ir::Target& target);

struct SpecialiseArgs {
  Default<4> stages;
  Default<true> tma;
};
extern const PassOf<SpecialiseArgs> kSpecialisePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_SPECIALISE_H_
