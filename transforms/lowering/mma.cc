#include "transforms/lowering/mma.h"

#include <array>
#include <bit>
#include <utility>

#include "ir/ops/instruction.h"
#include "ir/split.h"
#include "transforms/lowering/access.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::Operand;

constexpr char kPartial[] = "partial";

// One operand of an `mma.sync` in a step of a split GEMM.
class SplitOperand {
 public:
  // `at` is where the step's fragment starts, in `view`.
  SplitOperand(ir::Step& kernel, const ir::Split& split, const ir::View& view, int along_k,
               const ir::Coordinates& at)
      : split_(split),
        name_(along_k == kCols ? "a" : "b"),
        words_(along_k == kCols ? 4 : 2),
        first_{view.buffer, Slot(kernel, view, at).index} {
    ir::Coordinates next_plane;
    next_plane[along_k] = ir::kMmaWords;
    plane_stride_ = Slot(kernel, view, next_plane).index - Slot(kernel, view, {}).index;
    if (!split.on_load.empty()) {
      ReserveRegisters(kernel, name_ + "_computed", words_ * std::ssize(split.on_load));
    }
  }

  Block Prepare() const {
    const Expr element = Expr::Symbol("e");
    Block parts;
    for (ir::Assign part : split_.on_load) {
      part.out = Of(part.out.buffer, element);
      for (Operand& in : part.in) in = Of(in.buffer, element);
      parts.push_back(std::move(part));
    }
    Block block = {ir::Let{name_ + "_slot", first_.index}};
    if (!parts.empty()) Append(block, Unrolled(element, words_, parts));
    return block;
  }

  Operand Of(const std::string& part, const Expr& element = 0) const {
    const int64_t index = ir::IndexOf(Parts(split_), part);
    const int64_t computed = index - std::ssize(split_.planes);
    if (computed >= 0) return {name_ + "_computed", element + computed * words_};
    return {first_.buffer, Expr::Symbol(name_ + "_slot") + plane_stride_ * index + element};
  }

 private:
  const ir::Split& split_;
  const std::string name_;
  const int64_t words_;  // That a thread has of one part.
  const Operand first_;
  Expr plane_stride_;
};

// One interval, from `k` on, of the fragment at `row` and `col`.
Block ExpandInterval(ir::Step& kernel, const ir::Matmul& matmul, const Expr& row, const Expr& col,
                     const Expr& k) {
  constexpr int kSums = 4;
  const ir::Split& split = *matmul.split;
  const Expr step = Expr::Symbol("step");
  const Expr word = k + step * StepWords(split);
  const SplitOperand a(kernel, split, matmul.a, kCols, {row, word});
  const SplitOperand b(kernel, split, matmul.b, kRows, {word, col});
  const Expr first = Expr::Symbol("sum_slot");
  const SplitSums sums(kernel, matmul, split, first, kSums);

  Block mmas = a.Prepare();
  Append(mmas, b.Prepare());
  for (const ir::Split::Mma& mma : split.mmas) {
    mmas.push_back(ir::Call{matmul.instruction, {sums.Of(mma.out), a.Of(mma.a), b.Of(mma.b)}});
  }
  Block block = {ir::Let{first.name(), Slot(kernel, matmul.out, {row, col}).index}};
  Append(block, sums.ZeroPartials());
  Append(block, Unrolled(step, split.steps, mmas));
  const Expr element = Expr::Symbol("e");
  Append(block, Unrolled(element, kSums, sums.Promote(element)));
  return block;
}

}  // namespace

SplitSums::SplitSums(ir::Step& kernel, const ir::Matmul& matmul, const ir::Split& split, Expr first,
                     int64_t count)
    : matmul_(matmul),
      split_(split),
      first_(std::move(first)),
      count_(count),
      partials_(count * (std::ssize(Sums(split)) - ir::kFirstPartial)) {
  if (partials_ > 0) ReserveRegisters(kernel, kPartial, partials_);
}

Operand SplitSums::Of(const std::string& sum, const Expr& element) const {
  const int partial = ir::IndexOf(Sums(split_), sum) - ir::kFirstPartial;
  if (partial >= 0) return {kPartial, element + partial * count_};
  return {(sum == ir::kSum ? matmul_.out : *split_.sumsq).buffer, first_ + element};
}

Block SplitSums::ZeroPartials() const {
  const Expr element = Expr::Symbol("e");
  if (partials_ == 0) return {};
  return Unrolled(element, partials_, {ir::AssignOf({kPartial, element}, 0)});
}

Block SplitSums::Promote(const Expr& element) const {
  Block block;
  for (ir::Assign update : split_.promotion) {
    update.out = Of(update.out.buffer, element);
    for (Operand& in : update.in) in = Of(in.buffer, element);
    block.push_back(std::move(update));
  }
  return block;
}

Block ExpandMatmul(const ir::Program& program, ir::Step& kernel, const ir::Matmul& matmul) {
  const ir::Instruction& instruction = *ir::FindInstruction(matmul.instruction);
  const ir::Layout atom = instruction.operands[0].fragment.value_or(ir::Layout{});
  const int64_t depth = InstructionDepth(program, kernel, matmul);
  const ir::Layout accumulator = FindLocal(kernel, matmul.out.buffer)->layout;

  const Expr i = Expr::Symbol("i");
  const Expr j = Expr::Symbol("j");
  const Expr term = Expr::Symbol("term");
  const Expr k = term * depth;
  const Expr row = SlotCoordinate(accumulator, kRows, i * SlotCount(atom, kRows));
  // Odd rows run backwards, so that each instruction shares an operand with the one before it. The
  // register banks can feed only two new operands a cycle.
  const int64_t across = SlotCount(accumulator, kCols) / SlotCount(atom, kCols);
  const Expr snake = std::has_single_bit<uint64_t>(across) ? ir::Xor(j, i % 2 * (across - 1)) : j;
  const Expr col = SlotCoordinate(accumulator, kCols, snake * SlotCount(atom, kCols));
  Block nest = {ir::Call{matmul.instruction,
                         {Slot(kernel, matmul.out, {row, col}), Slot(kernel, matmul.a, {row, k}),
                          Slot(kernel, matmul.b, {k, col})}}};
  if (matmul.split) nest = ExpandInterval(kernel, matmul, row, col, k);
  nest = Unrolled(j, across, nest);
  nest = Unrolled(i, SlotCount(accumulator, kRows) / SlotCount(atom, kRows), nest);
  return Unrolled(term, TileExtent(matmul.a, kCols) / depth, nest);
}

}  // namespace lora::transforms
