#include "transforms/support/gemm.h"

#include "ir/ops/instruction.h"
#include "ir/split.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// Whether the values of `buffer` were rounded for `arithmetic`, and have only been copied since.
bool IsRounded(ir::Arithmetic arithmetic, const ir::Program& program, const ir::Step& kernel,
               const std::string& buffer) {
  const bool global = ir::FindGlobal(program, buffer) != nullptr;
  const ir::Formula rounding = Rounded(ir::View(), arithmetic).formula();
  bool found = false;
  for (const ir::Step& step : program.steps) {
    if (!global && step.name != kernel.name) continue;
    ir::ForEach<ir::Map>(step.body, [&](const ir::Map& map) {
      if (map.out.buffer != buffer) return;
      found |= map.formula == rounding ||
               (!global && IsCopy(map) && IsRounded(arithmetic, program, kernel, map.in[0].buffer));
    });
  }
  return found;
}

}  // namespace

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

bool IsTiled(const ir::Matmul& gemm) {
  return gemm.accumulate && TileExtent(gemm.a, ir::kCols) != 0;
}

bool IsForWarpGroups(const ir::Matmul& gemm) {
  const ir::Instruction* op = ir::FindInstruction(gemm.instruction);
  return op != nullptr && IsWgmma(*op);
}

bool IsFed(const ir::Program& program, const ir::Step& kernel, const ir::Matmul& gemm) {
  if (IsIn(ir::Space::kRegister, program, kernel, gemm.a)) return true;
  if (IsForWarpGroups(gemm)) {
    return (ContiguousDim(program, kernel, gemm.a) == ir::kCols ||
            ir::Is16Bit(TypeOf(program, kernel, gemm.a))) &&
           !LacksRounding(program, kernel, gemm, gemm.a);
  }
  return IsRepair(kernel) && !gemm.instruction.empty() && IsTiled(gemm);
}

bool LacksRounding(const ir::Program& program, const ir::Step& kernel, const ir::Matmul& gemm,
                   const ir::View& operand) {
  const ir::Arithmetic arithmetic = AssumedArithmetic(program, gemm.order);
  return !gemm.split && NeedsRounding(arithmetic) &&
         !IsRounded(arithmetic, program, kernel, operand.buffer);
}

}  // namespace lora::transforms
