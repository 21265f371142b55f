#include "transforms/lowering/offsets.h"

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ir/launch.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/simplify.h"

namespace lora::transforms {
namespace {

using ir::Expr;

constexpr int64_t kMostElements = int64_t{1} << 30;  // Leaves room for tiles that overhang.
// A size times a constant, such as a tile's lines, still has 32 bits.
constexpr int64_t kGreatestWideSize = int64_t{1} << 21;

void Widen(ir::Step& kernel) {
  std::set<std::string> parts;  // The names that stand for a part of an offset.
  const auto widen = [&](Expr& offset) {
    Sum sum = ToSum(offset);
    for (Sum::Term& term : sum.terms) {
      const Expr atom = term.atom;
      if (atom.op() == ir::Op::kSymbol) parts.insert(atom.name());
      if (atom.op() == ir::Op::kMul)
        term.atom = Expr::Binary(ir::Op::kWideMul, atom.lhs(), atom.rhs());
    }
    offset = sum.ToExpr();
  };
  ir::ForEach<ir::Call>(kernel.body, [&](ir::Call& call) {
    for (ir::Operand& operand : call.operands) {
      if (!operand.buffer.empty() && !FindLocal(kernel, operand.buffer)) widen(operand.index);
    }
  });
  ir::ForEach<ir::Let>(kernel.body, [&](ir::Let& let) {
    if (parts.contains(let.variable)) widen(let.value);
  });
}

}  // namespace

void AssumeOffsetsFit(ir::Program& program, const ir::Step& kernel) {
  ir::ForEachView(kernel.body, [&](const ir::View& view) {
    if (const ir::Buffer* buffer = ir::FindGlobal(program, view.buffer)) {
      Assume(program, ir::LessEqual(Simplify(buffer->layout.Span()), kMostElements));
    }
  });
  const std::vector<Expr> grid = ir::Grid(kernel);
  if (grid.size() > 1) Assume(program, ir::LessEqual(grid[1], ir::kMostGridRows));
}

ir::Program WidenOffsets(ir::Program lowered) {
  Expr all_fit = 1;
  for (const Expr& assumption : std::exchange(lowered.assumptions, {})) {
    if (assumption.op() == ir::Op::kLessEqual && assumption.rhs() == kMostElements) {
      all_fit = ir::And(all_fit, assumption);
    } else {
      lowered.assumptions.push_back(assumption);
    }
  }
  lowered.assumptions.insert(lowered.assumptions.begin(), ir::Equal(all_fit, 0));
  for (const std::string& size : lowered.sizes) {
    Assume(lowered, ir::LessEqual(Expr::Symbol(size), kGreatestWideSize));
  }
  for (ir::Step& step : lowered.steps) Widen(step);
  return lowered;
}

}  // namespace lora::transforms
