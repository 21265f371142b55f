#include "transforms/lowering/groups.h"

#include "ir/ops/instruction.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/lowering/synchronise.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Expr;
using ir::kCols;
using ir::kRows;

constexpr char kPartial[] = "partial";

int Groups(const ir::Step& kernel) { return kernel.warps / ir::kWarpsInGroup; }
Expr Group() { return Expr::Symbol(kWarpVariable) / ir::kWarpsInGroup; }

// Each group has a barrier, where it meets the one before it.
ir::Call AtTurnOf(const char* instruction, const Expr& group) {
  return CallWith(instruction, {group + (kConsumersBarrier + 1), 2 * ir::kWarpGroupSize});
}

}  // namespace

Block ExpandGroupMatmul(ir::Step& kernel, const ir::Matmul& matmul) {
  const ir::Instruction& row = *ir::FindInstruction(matmul.instruction);
  const int64_t sums = TileExtent(matmul.out, kCols) / 2;
  const int64_t rows = *row.operands[1].fragment->Extent(kRows).constant();
  const Expr i = Expr::Symbol("i");
  const Expr term = Expr::Symbol("term");
  const Expr element = Expr::Symbol("e");
  const Expr top = i * (rows * Groups(kernel));
  const auto slot = [&](const ir::View& view, const Expr& offset) {
    return ir::Operand{view.buffer, Slot(kernel, view, {top, 0}).index + offset};
  };
  const auto tile = [&](const ir::View& view, const ir::Coordinates& at) {
    ir::Buffer unswizzled = *FindLocal(kernel, view.buffer);
    unswizzled.layout.swizzle.reset();  // It moves no tile's first word.
    return AddressAt(unswizzled, view, at).operand;
  };

  const Expr k = term * InstructionDepth(row);
  ir::Call issue{
      row.name,
      {slot(matmul.out, 0), tile(matmul.a, {top + Group() * rows, k}), tile(matmul.b, {k, 0})}};
  ir::Call finish{row.finish, {slot(matmul.out, element)}};
  if (matmul.energy) finish.operands.push_back(slot(*matmul.energy, element));
  if (const ir::OperandSpec& result = row.operands[0]; result.access == ir::Access::kWrite) {
    ReserveRegisters(kernel, kPartial, result.count,
                     row.integer_mmas ? ir::ElementType::kI32 : ir::ElementType::kF32);
    issue.operands[0] = {kPartial, 0};
    for (int64_t first = 0; first < result.count; first += sums) {
      finish.operands.push_back({kPartial, element + first});
    }
  }

  Block block = {issue};
  if (Groups(kernel) > 1) {
    block = {AtTurnOf("barrier.meet", Group()), issue,
             AtTurnOf("barrier.signal", (Group() + 1) % Groups(kernel))};
  }
  block.push_back(CallWith("wgmma.wait", {0}));
  Append(block, Unrolled(element, sums, {finish}));
  block = Unrolled(i, TileExtent(matmul.out, kRows) / rows / Groups(kernel), block);
  return Unrolled(term, TileExtent(matmul.a, kCols) / InstructionDepth(row), block);
}

Block WithTurn(const ir::Step& kernel, Block consumers) {
  const auto* product = ir::FindFirst<ir::Matmul>(consumers);
  if (product == nullptr || !IsForWarpGroups(kernel, *product) || Groups(kernel) == 1)
    return consumers;
  consumers.insert(consumers.begin(),
                   ir::If{ir::Equal(Group(), Groups(kernel) - 1), {AtTurnOf("barrier.signal", 0)}});
  consumers.push_back(ir::If{ir::Equal(Group(), 0), {AtTurnOf("barrier.meet", 0)}});
  return consumers;
}

}  // namespace lora::transforms
