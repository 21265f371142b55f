// What a schedule has to know of a GEMM, whatever its arithmetic. Passes ask these, so that none
// but those about precision needs to know whether it is split.

#ifndef TRANSFORMS_SUPPORT_GEMM_H_
#define TRANSFORMS_SUPPORT_GEMM_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "ir/program.h"

namespace lora::transforms {

struct GemmTraits {
  ir::Factor factor;  // As what tensor cores take its operands.
  // The elements of k that they take at a time. Any other tile would move their steps' boundaries.
  int depth;
  // What a tile of k must divide, if steps of zeros past the operands' padding would count.
  std::optional<int> padding;
  bool own_arithmetic;   // Not its order's, of which it follows just the chains. It needs no
                         // rounding.
  bool needs_registers;  // Its operands are computed on their way to the tensor cores.
  int sums;              // The registers that one output takes, partial sums included.
};

GemmTraits TraitsOf(const ir::Program& program, const ir::Step& step, const ir::Matmul& gemm);

// Where in its operands a chain starts that the order starts at `term`.
ir::Expr ChainBound(const ir::Matmul& gemm, const ir::Expr& term);

// The elements of k that its instruction takes from registers at a time.
int InstructionDepth(const ir::Program& program, const ir::Step& step, const ir::Matmul& gemm);

// Refuses a GEMM whose accumulator is not yet distributed to lanes.
absl::Status RequireLanes(const ir::Program& program, const ir::Step& kernel,
                          const ir::Matmul& gemm);

// Whether it has been through tile_reduction.
bool IsTiled(const ir::Matmul& gemm);

bool IsForWarpGroups(const ir::Matmul& gemm);

// Whether its instruction has its operands, or gathers them.
bool IsFed(const ir::Program& program, const ir::Step& kernel, const ir::Matmul& gemm);

// Whether its order rounds its operands, and nothing has rounded this one yet.
bool LacksRounding(const ir::Program& program, const ir::Step& kernel, const ir::Matmul& gemm,
                   const ir::View& operand);

}  // namespace lora::transforms

#endif  // TRANSFORMS_SUPPORT_GEMM_H_
