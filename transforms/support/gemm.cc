#include "transforms/support/gemm.h"

#include "ir/ops/instruction.h"
#include "ir/split.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

GemmTraits TraitsOf(const ir::Program& program, const ir::Step& step, const ir::Matmul& gemm) {
  if (!gemm.split) {
    const ir::ElementType type = TypeOf(program, step, gemm.a);
    return {.factor = FactorOf(type), .depth = ir::kMmaWords * PerWord(type), .sums = 1};
  }
  const ir::Split& split = *gemm.split;
  return {.factor = split.factor,
          .depth = IntervalWords(split),
          .padding = PackedLine(split),
          .own_arithmetic = true,
          .needs_registers = !split.on_load.empty(),
          .sums = static_cast<int>(Sums(split).size())};
}

ir::Expr ChainBound(const ir::Matmul& gemm, const ir::Expr& term) {
  return gemm.split ? PackedBound(*gemm.split, term) : term;
}

int InstructionDepth(const ir::Program& program, const ir::Step& step, const ir::Matmul& gemm) {
  const bool scalar = ir::FindInstruction(gemm.instruction)->threads == 1;
  return scalar ? 1 : TraitsOf(program, step, gemm).depth;
}

absl::Status RequireLanes(const ir::Program& program, const ir::Step& kernel,
                          const ir::Matmul& gemm) {
  const bool distributed =
      ir::FindBuffer(program, kernel, gemm.out.buffer)->layout.Count(ir::Axis::kLane) > 1;
  return distributed ? absl::OkStatus() : Refusal("needs tile_threads or tensor_cores first");
}

bool IsListed(const ir::Step& kernel, const ir::Matmul& gemm) {
  const ir::Buffer* sums = FindLocal(kernel, gemm.out.buffer);
  return sums != nullptr && sums->layout.IsListed();
}

bool IsForWarpGroups(const ir::Matmul& gemm) {
  const ir::Instruction* op = ir::FindInstruction(gemm.instruction);
  return op != nullptr && IsWgmma(*op);
}

bool IsFed(const ir::Program& program, const ir::Step& kernel, const ir::Matmul& gemm) {
  if (IsForWarpGroups(gemm)) return true;
  if (IsListed(kernel, gemm)) return gemm.accumulate && TileExtent(gemm.a, ir::kCols) != 0;
  return IsIn(ir::Space::kRegister, program, kernel, gemm.a);
}

}  // namespace lora::transforms
