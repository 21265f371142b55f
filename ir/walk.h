// Looking things up in a program, and visiting its parts.

#ifndef IR_WALK_H_
#define IR_WALK_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "ir/program.h"

namespace lora::ir {

// Builds a visitor for std::visit from lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

// Calls `visit` on every `Node` in `block`, outer before inner, in program order.
template <typename Node, typename BlockType, typename Visit>
void ForEach(BlockType& block, const Visit& visit) {
  for (auto& stmt : block) {
    if constexpr (std::is_same_v<Node, Stmt>) {
      visit(stmt);
    } else if (auto* node = stmt.template As<Node>()) {
      visit(*node);
    }
    if (auto* loop = stmt.template As<For>()) {
      ForEach<Node>(loop->body, visit);
    } else if (auto* branch = stmt.template As<If>()) {
      ForEach<Node>(branch->then, visit);
      ForEach<Node>(branch->otherwise, visit);
    }
  }
}

// The first `Node` in `block`, at any depth. Null if there is none.
template <typename Node, typename BlockType>
auto* FindFirst(BlockType& block) {
  decltype(block[0].template As<Node>()) first = nullptr;
  ForEach<Node>(block, [&](auto& node) {
    if (first == nullptr) first = &node;
  });
  return first;
}

// Its output, and then any other views that it keeps a sum in for each element of that.
template <typename MatmulType>
auto Results(MatmulType& matmul) {
  std::vector results = {&matmul.out};
  if (matmul.split && matmul.split->sumsq) results.push_back(&*matmul.split->sumsq);
  return results;
}

// Calls `visit` on the views of every tile operation in `block`, the output first.
template <typename BlockType, typename Visit>
void ForEachView(BlockType& block, const Visit& visit) {
  ForEach<Stmt>(block, [&](auto& stmt) {
    if (auto* map = stmt.template As<Map>()) {
      visit(map->out);
      for (auto& view : map->in) visit(view);
    } else if (auto* matmul = stmt.template As<Matmul>()) {
      visit(matmul->out);
      visit(matmul->a);
      visit(matmul->b);
      if (matmul->split && matmul->split->sumsq) visit(*matmul->split->sumsq);
    } else if (auto* mask = stmt.template As<Mask>()) {
      visit(mask->view);
    } else if (auto* compact = stmt.template As<Compact>()) {
      visit(compact->marks);
      visit(compact->overflow);
    }
  });
}

// Calls `visit` on the expressions of `stmt` itself, not on those of statements inside it.
void ForEachOwnExpr(Stmt& stmt, const std::function<void(Expr&)>& visit);

// Replaces every statement, inner before outer, by what `rewrite` makes of it.
Block RewriteStmts(Block block, const std::function<Block(Stmt)>& rewrite);

Block Substitute(Block block, const std::string& symbol, const Expr& value);

// Whether a thread loop may hold the statement: a loop, an if, a let, a call or an assignment.
bool SuitsThread(const Stmt& stmt);

// These return null where there is no such name.
const Step* FindStep(const Program& program, const std::string& name);
const Buffer* FindGlobal(const Program& program, const std::string& name);
const Buffer* FindBuffer(const Program& program, const Step& step, const std::string& name);

// Inputs, then outputs, then scratch.
std::vector<Buffer> Globals(const Program& program);

// The global buffers that a step of any stage touches, and whether it writes each.
std::map<std::string, bool> TouchedGlobals(const Program& program, const Step& step);

// Whether neither step writes a global buffer that the other touches. Either may be lowered.
bool AreIndependent(const Program& program, const Step& a, const Step& b);

// The dimension that a reduction in a fixed order folds whole: the only one along which its output
// is broadcast. Empty for any other map.
std::optional<int> ReducedAxis(const Program& program, const Map& map);

// Likewise, the one along which it folds each cell, of 2, 4, ... 32 elements.
std::optional<int> AxisOfCells(const Program& program, const Map& map);

View WholeView(const Buffer& buffer, bool transposed = false);

// The layout of the view's buffer, with the view's rows first.
Layout LayoutOf(const Buffer& buffer, const View& view);

}  // namespace lora::ir

#endif  // IR_WALK_H_
