// Expands the GEMMs whose operands are in registers, into FMAs or `mma.sync`s.
//
//   matmul acc += a, b split { mma partial += low, high; ...; sum = sum + partial }
//     =>  for each fragment of acc:
//           partial = 0; for each step: mma(partial, a's low, b's high) ...; acc = acc + partial

#ifndef TRANSFORMS_LOWERING_MMA_H_
#define TRANSFORMS_LOWERING_MMA_H_

#include <cstdint>
#include <string>

#include "ir/program.h"

namespace lora::transforms {

ir::Block ExpandMatmul(const ir::Program& program, ir::Step& kernel, const ir::Matmul& matmul);

// The registers of a split's sums, for the `count` outputs that a thread has in one instruction.
// Those start at the slot `first` of the accumulator, and of the sums of squares.
class SplitSums {
 public:
  SplitSums(ir::Step& kernel, const ir::Matmul& matmul, const ir::Split& split, ir::Expr first,
            int64_t count);

  ir::Operand Of(const std::string& sum, const ir::Expr& element = 0) const;

  ir::Block ZeroPartials() const;
  ir::Block Promote(const ir::Expr& element) const;

 private:
  const ir::Matmul& matmul_;
  const ir::Split& split_;
  const ir::Expr first_;
  const int64_t count_;
  const int64_t partials_;  // Their slots.
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_MMA_H_
