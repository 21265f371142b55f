#include "ir/walk.h"

#include <iterator>
#include <map>
#include <utility>

#include "ir/ops/instruction.h"

namespace lora::ir {
namespace {

template <typename Named>
const Named* FindByName(const std::vector<Named>& items, const std::string& name) {
  for (const Named& item : items) {
    if (item.name == name) return &item;
  }
  return nullptr;
}

}  // namespace

void ForEachOwnExpr(Stmt& stmt, const std::function<void(Expr&)>& visit) {
  const auto visit_view = [&](View& view) {
    for (Range& range : view.ranges) {
      visit(range.origin);
      visit(range.extent);
      if (range.limit) visit(*range.limit);
    }
    visit(view.stage);
  };
  std::visit(Overloaded{
                 [&](For& loop) { visit(loop.extent); },
                 [&](If& branch) { visit(branch.condition); },
                 [&](Let& let) { visit(let.value); },
                 [&](Map& map) {
                   visit_view(map.out);
                   for (View& view : map.in) visit_view(view);
                   for (Expr& integer : map.formula.integers) visit(integer);
                 },
                 [&](Matmul& matmul) {
                   for (View* view : {&matmul.out, &matmul.a, &matmul.b}) visit_view(*view);
                   if (matmul.split && matmul.split->sumsq) visit_view(*matmul.split->sumsq);
                 },
                 [&](Mask& mask) { visit_view(mask.view); },
                 [&](Compact& compact) {
                   visit_view(compact.marks);
                   visit_view(compact.overflow);
                 },
                 [](Sync&) {},
                 [](Await&) {},
                 [&](Call& call) {
                   for (Operand& operand : call.operands) visit(operand.index);
                 },
                 [&](Assign& assign) {
                   visit(assign.out.index);
                   for (Operand& operand : assign.in) visit(operand.index);
                   for (Expr& integer : assign.formula.integers) visit(integer);
                 },
             },
             stmt.node());
}

Block RewriteStmts(Block block, const std::function<Block(Stmt)>& rewrite) {
  Block result;
  for (Stmt& stmt : block) {
    if (auto* loop = stmt.As<For>()) {
      loop->body = RewriteStmts(std::move(loop->body), rewrite);
    } else if (auto* branch = stmt.As<If>()) {
      branch->then = RewriteStmts(std::move(branch->then), rewrite);
      branch->otherwise = RewriteStmts(std::move(branch->otherwise), rewrite);
    }
    Block replacement = rewrite(std::move(stmt));
    std::move(replacement.begin(), replacement.end(), std::back_inserter(result));
  }
  return result;
}

Block Substitute(Block block, const std::string& symbol, const Expr& value) {
  ForEach<Stmt>(block, [&](Stmt& stmt) {
    ForEachOwnExpr(stmt, [&](Expr& expr) { expr = Substitute(expr, symbol, value); });
  });
  return block;
}

bool SuitsThread(const Stmt& stmt) {
  return stmt.As<For>() || stmt.As<If>() || stmt.As<Let>() || stmt.As<Call>() || stmt.As<Assign>();
}

const Step* FindStep(const Program& program, const std::string& name) {
  return FindByName(program.steps, name);
}

const Buffer* FindGlobal(const Program& program, const std::string& name) {
  for (const auto* buffers : {&program.inputs, &program.outputs, &program.scratch}) {
    if (const Buffer* buffer = FindByName(*buffers, name)) return buffer;
  }
  return nullptr;
}

const Buffer* FindBuffer(const Program& program, const Step& step, const std::string& name) {
  const Buffer* local = FindByName(step.buffers, name);
  return local != nullptr ? local : FindGlobal(program, name);
}

std::vector<Buffer> Globals(const Program& program) {
  std::vector<Buffer> globals = program.inputs;
  globals.insert(globals.end(), program.outputs.begin(), program.outputs.end());
  globals.insert(globals.end(), program.scratch.begin(), program.scratch.end());
  return globals;
}

std::map<std::string, bool> TouchedGlobals(const Program& program, const Step& step) {
  std::map<std::string, bool> written;
  ForEachView(step.body, [&](const View& view) { written.try_emplace(view.buffer); });
  ForEach<Map>(step.body, [&](const Map& map) { written[map.out.buffer] = true; });
  ForEach<Matmul>(step.body, [&](const Matmul& matmul) {
    for (const View* result : Results(matmul)) written[result->buffer] = true;
  });
  ForEach<Compact>(step.body,
                   [&](const Compact& compact) { written[compact.overflow.buffer] = true; });
  ForEach<If>(step.body, [&](const If& branch) {
    for (const std::string& name : Names(branch.condition)) written.try_emplace(name);
  });
  ForEach<Call>(step.body, [&](const Call& call) {
    const Instruction& op = *FindInstruction(call.instruction);
    for (size_t i = 0; i < call.operands.size(); ++i) {
      written[call.operands[i].buffer] |= op.operands[i].access != Access::kRead;
    }
  });
  std::erase_if(written,
                [&](const auto& use) { return FindGlobal(program, use.first) == nullptr; });
  return written;
}

bool AreIndependent(const Program& program, const Step& a, const Step& b) {
  const std::map<std::string, bool> others = TouchedGlobals(program, b);
  for (const auto& [name, written] : TouchedGlobals(program, a)) {
    if (others.contains(name) && (written || others.at(name))) return false;
  }
  return true;
}

std::optional<int> ReducedAxis(const Program& program, const Map& map) {
  if (!map.reduce || IsAtomic(*map.reduce)) return std::nullopt;
  const Layout layout = LayoutOf(*FindGlobal(program, map.out.buffer), map.out);
  if (layout.IsBroadcast(kRows) == layout.IsBroadcast(kCols)) return std::nullopt;
  return layout.IsBroadcast(kRows) ? kRows : kCols;
}

std::optional<int> AxisOfCells(const Program& program, const Map& map) {
  if (!map.reduce || IsAtomic(*map.reduce)) return std::nullopt;
  const Layout layout = LayoutOf(*FindGlobal(program, map.out.buffer), map.out);
  for (const int dim : {kRows, kCols}) {
    const int64_t cell = layout.CellExtent(dim);
    const bool alone = layout.CellExtent(1 - dim) == 1 && !layout.IsBroadcast(1 - dim);
    if (cell > 1 && kWarpSize % cell == 0 && alone) return dim;
  }
  return std::nullopt;
}

View WholeView(const Buffer& buffer, bool transposed) {
  View view{.buffer = buffer.name, .transposed = transposed};
  const Layout layout = LayoutOf(buffer, view);
  for (int dim : {kRows, kCols}) view.ranges[dim].extent = layout.Extent(dim);
  return view;
}

Layout LayoutOf(const Buffer& buffer, const View& view) {
  return view.transposed ? buffer.layout.Transposed() : buffer.layout;
}

}  // namespace lora::ir
