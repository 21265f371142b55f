#include "transforms/lowering/gather.h"

#include <algorithm>
#include <array>
#include <vector>

#include "ir/ops/instruction.h"
#include "ir/split.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/lowering/listed.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Call;
using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::Operand;
using ir::View;

// A thread loads its column of b once, and a vector of a for each listed row.
Block GatherForColumn(const ir::Program& program, ir::Step& kernel, const ir::Matmul& matmul) {
  const int64_t depth = TileExtent(matmul.a, kCols);
  const int width = matmul.a.width;
  ReserveRegisters(kernel, "a_terms", width);
  ReserveRegisters(kernel, "b_terms", depth);
  const Expr vector = Expr::Symbol("vector");
  const Expr element = Expr::Symbol("e");
  const Expr term = vector * width + element;

  const Expr lead = matmul.stagger == 0
                        ? 0
                        : Expr::Symbol(kLaneVariable) % (depth / matmul.stagger) * matmul.stagger;
  const Expr first = lead + vector * width;
  const auto address = [&](View view, int along, const Expr& line, const Expr& offset) {
    ir::Coordinates at;
    at[1 - along] = line;
    at[along] = (matmul.stagger == 0 ? first : first % depth) + offset;
    if (matmul.stagger > 0) {
      view.stage = (view.stage + first / depth) % FindLocal(kernel, view.buffer)->stages;
    }
    return AddressIn(program, kernel, view, at);
  };
  Block block = Unrolled(
      vector, depth / width,
      Unrolled(
          element, width,
          {LoadOrZero({"b_terms", term}, address(matmul.b, kRows, DealtColumn(), element), 1)}));

  const std::vector<ir::Mode>& rows = FindLocal(kernel, matmul.out.buffer)->layout.dims[kRows];
  // Even a branch that skips a group costs time, so one branch skips a batch of them.
  const int64_t together = ExtentOf(rows[1]);
  const int64_t groups = ExtentOf(rows[2]);
  const int64_t in_batch = std::min<int64_t>(groups, 4);
  const Expr batch = Expr::Symbol("batch");
  const Expr group = Expr::Symbol("group");
  const Expr member = Expr::Symbol("member");
  const Expr start = (batch * in_batch + group) * together;
  const Expr slot = start + member;
  Block sums = {
      ListedRow(slot),
      LoadOrZero({"a_terms", 0}, address(matmul.a, kCols, Expr::Symbol(kListedRow), 0), width)};
  Append(sums,
         Unrolled(element, width,
                  {Call{matmul.instruction,
                        {{matmul.out.buffer, slot}, {"a_terms", element}, {"b_terms", term}}}}));
  sums = Unrolled(vector, depth / width, Unrolled(member, together, sums));
  sums = Unrolled(group, in_batch, {ir::If{IsInList(start), sums}});
  Append(block, Unrolled(batch, groups / in_batch,
                         {ir::If{IsInList(batch * (in_batch * together)), sums}}));
  return block;
}

// For each instruction that a step takes, its a and its b as formulas of the loaded elements.
std::vector<std::array<ir::Formula, 2>> Factors(const ir::Program& program,
                                                const ir::Matmul& matmul) {
  const ir::Scalar loaded = Operand{};
  if (!matmul.split) {
    const ir::Arithmetic arithmetic = AssumedArithmetic(program, matmul.order);
    const ir::Scalar factor = NeedsRounding(arithmetic) ? Rounded(loaded, arithmetic) : loaded;
    return {{factor.formula(), factor.formula()}};
  }
  const auto part = [&](const std::string& name) {
    return matmul.split->on_load[ir::IndexOf(Parts(*matmul.split), name) - 1].formula;
  };
  std::vector<std::array<ir::Formula, 2>> factors;
  for (const ir::Split::Mma& mma : matmul.split->mmas)
    factors.push_back({part(mma.a), part(mma.b)});
  return factors;
}

// A warp loads a fragment of its panel of b, and then one of a for each 16 listed rows. An FMA's
// fragments are single elements, for the sums that an MMA leaves with a thread.
Block GatherForPanel(const ir::Program& program, ir::Step& kernel, const ir::Matmul& matmul) {
  const ir::Instruction& op = *ir::FindInstruction(matmul.instruction);
  const ir::Layout sums = FindLocal(kernel, matmul.out.buffer)->layout;
  const ir::Layout atom = op.operands[0].fragment.value_or(ir::Layout{});
  const int64_t depth = InstructionDepth(program, kernel, matmul);
  const int64_t across = SlotCount(sums, kCols) / SlotCount(atom, kCols);
  const Expr warp = Expr::Symbol(kWarpVariable);
  const Expr lane = Expr::Symbol(kLaneVariable);
  const Expr term = Expr::Symbol("term");
  const Expr i = Expr::Symbol("i");
  const Expr j = Expr::Symbol("j");
  const Expr element = Expr::Symbol("e");
  const auto in_fragment = [&](int operand, int dim) {
    const ir::Layout fragment = FragmentOf(op, operand, ir::ElementType::kF32);
    return ThreadCoordinate(fragment, dim, 0, lane) + CoordinateOfSlot(fragment, dim, element);
  };
  const auto load = [&](const Operand& to, const View& view, const ir::Coordinates& at) {
    return Block{LoadOrZero(to, AddressIn(program, kernel, view, at), 1)};
  };
  const int a_count = op.operands[1].count;
  const int b_count = op.operands[2].count;
  ReserveRegisters(kernel, "a_terms", a_count);
  ReserveRegisters(kernel, "b_terms", across * b_count);
  ReserveRegisters(kernel, "a_computed", a_count);
  ReserveRegisters(kernel, "b_computed", across * b_count);
  const auto compute = [&](const std::string& side, int64_t count, const ir::Formula& formula) {
    return Unrolled(element, count,
                    {AssignOf({side + "_computed", element},
                              Substitute(formula, {Operand{side + "_terms", element}}))});
  };

  const Expr col = SlotCoordinate(sums, kCols, j * SlotCount(atom, kCols));
  const Expr first_col = ThreadCoordinate(sums, kCols, warp, op.threads == 1 ? lane : 0) + col;
  Block step = Unrolled(
      j, across,
      Unrolled(element, b_count,
               load({"b_terms", j * b_count + element}, matmul.b,
                    {term * depth + in_fragment(2, kRows), first_col + in_fragment(2, kCols)})));

  const int64_t rows = SlotCount(atom, kRows);  // That a thread has of one instruction.
  const Expr row = SlotCoordinate(sums, kRows, i * rows);
  Block gather = {ListedRow(i * rows + element % rows)};
  Append(gather, load({"a_terms", element}, matmul.a,
                      {Expr::Symbol(kListedRow), term * depth + in_fragment(1, kCols)}));
  Block multiply = Unrolled(element, a_count, gather);
  for (const auto& [of_a, of_b] : Factors(program, matmul)) {
    Append(multiply, compute("a", a_count, of_a));
    Append(multiply, compute("b", across * b_count, of_b));
    Append(multiply, Unrolled(j, across,
                              {Call{op.name,
                                    {Slot(kernel, matmul.out, {row, col}),
                                     {"a_computed", 0},
                                     {"b_computed", j * b_count}}}}));
  }
  Append(step, Unrolled(i, SlotCount(sums, kRows) / rows,
                        {ir::If{IsInList(row / sums.Count(ir::Axis::kListed)), multiply}}));
  return Unrolled(term, TileExtent(matmul.a, kCols) / depth, step);
}

}  // namespace

Block ExpandListedMatmul(const ir::Program& program, ir::Step& kernel, const ir::Matmul& matmul) {
  return (HasPanels(kernel) ? GatherForPanel : GatherForColumn)(program, kernel, matmul);
}

}  // namespace lora::transforms
