#include "transforms/lowering/tidy.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/support/edit.h"
#include "transforms/support/simplify.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Expr;
using ir::Op;

// What is known where `condition` does not hold.
Extents Unless(const Expr& condition, Extents extents) {
  if (condition.op() == Op::kLessEqual && condition.lhs().constant() &&
      condition.rhs().op() == Op::kSymbol) {
    extents[condition.rhs().name()] = *condition.lhs().constant();
  }
  return extents;
}

Block Simplified(Block block, Extents extents) {
  Block result;
  for (ir::Stmt& stmt : block) {
    ir::ForEachOwnExpr(stmt, [&](Expr& expr) { expr = Simplify(expr, extents); });
    if (auto* loop = stmt.As<ir::For>()) {
      Extents inner = extents;
      if (loop->extent.constant()) inner[loop->variable] = *loop->extent.constant();
      loop->body = Simplified(std::move(loop->body), std::move(inner));
      // Two such bodies in one block might declare the same name.
      const auto declares = [](const ir::Stmt& each) { return each.As<ir::Let>() != nullptr; };
      const bool scope =
          loop->kind == ir::LoopKind::kUnrolled && absl::c_any_of(loop->body, declares);
      if (loop->extent == 1 && loop->kind != ir::LoopKind::kBlocks && !scope) {
        Append(result, loop->body);
        continue;
      }
    } else if (auto* branch = stmt.As<ir::If>()) {
      branch->then = Simplified(std::move(branch->then), extents);
      branch->otherwise =
          Simplified(std::move(branch->otherwise), Unless(branch->condition, extents));
      if (branch->condition.constant()) {
        Append(result, branch->condition == 0 ? branch->otherwise : branch->then);
        continue;
      }
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

constexpr char kIndex[] = "_index";

// A value that serves several buffers is named after none of them.
std::string TrueName(const Expr& value, const std::set<std::string>& uses) {
  if (value == Expr::Symbol(kWarpVariable) / ir::kWarpsInGroup) return "warp_group";
  for (const std::string& use : uses) {
    if (uses.size() == 1 || use.ends_with(kIndex)) return use;
  }
  return "offset";
}

// A name is defined just before the first of the thread's statements that uses it, so that the
// epilogue's take no registers during the main loop.
class Hoister {
 public:
  // By a value's text, what each of its uses would call it.
  using Uses = std::map<std::string, std::set<std::string>>;

  Hoister(const ir::Program& program, Uses& uses) : program_(program), uses_(uses) {}

  Block Hoist(const Block& thread_body) {
    for (const ir::Stmt& stmt : thread_body) {
      if (stmt.As<ir::Let>()) {
        result_.push_back(stmt);
        continue;
      }
      if (IsFrame(stmt)) {
        ir::Stmt frame = stmt;
        if (auto* loop = frame.As<ir::For>()) loop->body = HoistInside(loop->body);
        if (auto* branch = frame.As<ir::If>()) {
          branch->then = HoistInside(branch->then);
          branch->otherwise = HoistInside(branch->otherwise);
        }
        result_.push_back(std::move(frame));
        continue;
      }
      const Block nest = {stmt};
      varying_.clear();
      ir::ForEach<ir::For>(nest, [&](const ir::For& loop) { varying_.insert(loop.variable); });
      ir::ForEach<ir::Let>(nest, [&](const ir::Let& let) { varying_.insert(let.variable); });
      Append(result_, ir::RewriteStmts(
                          nest, [this](ir::Stmt inner) { return HoistFrom(std::move(inner)); }));
    }
    return result_;
  }

 private:
  // Names stay inside what decides whether a kernel's work is done, and by whom, and inside the
  // loop over a persistent block's tiles.
  static bool IsFrame(const ir::Stmt& stmt) {
    if (const auto* loop = stmt.As<ir::For>()) return loop->kind == ir::LoopKind::kWaves;
    const auto* branch = stmt.As<ir::If>();
    return branch != nullptr && branch->kind != ir::BranchKind::kPlain;
  }

  Block HoistInside(const Block& block) const {
    Hoister inner(program_, uses_);
    inner.named_ = named_;
    return inner.Hoist(block);
  }

  // Accesses come before the guards around them, so names are taken from their buffers.
  Block HoistFrom(ir::Stmt stmt) {
    if (auto* branch = stmt.As<ir::If>()) {
      branch->condition = Split(branch->condition, "index", "");
    } else if (auto* call = stmt.As<ir::Call>()) {
      for (ir::Operand& operand : call->operands) {
        operand.index = operand.buffer.empty() ? Split(operand.index, "index", "")
                                               : Split(operand.index, operand.buffer, "_offset");
      }
    } else if (auto* assign = stmt.As<ir::Assign>()) {
      for (Expr& integer : assign->formula.integers) integer = Split(integer, "index", "");
    }
    return {std::move(stmt)};
  }

  Expr Split(const Expr& expr, const std::string& owner, const char* role) {
    const Sum sum = ToSum(expr);
    Sum fixed;
    Sum rest{.constant = sum.constant};
    for (auto [atom, coefficient] : sum.terms) {
      const bool condition = atom.op() >= Op::kLess;
      if (!condition && !Mentions(atom, varying_)) {
        fixed.terms.push_back({atom, coefficient});
        continue;
      }
      if (atom.is_binary()) {
        const bool row = atom.op() == Op::kMul;
        if (row) role = "_col";
        const char* inner = row ? "_row" : condition ? "" : "_part";
        // What is held against a size is an index along that.
        const bool against_size = atom.op() == Op::kLess && atom.rhs().op() == Op::kSymbol;
        const Expr lhs =
            Split(atom.lhs(), against_size ? atom.rhs().name() + kIndex : owner, inner);
        atom = Expr::Binary(atom.op(), lhs, Split(atom.rhs(), owner, inner));
      }
      rest.terms.push_back({atom, coefficient});
    }
    if (!fixed.ToExpr().is_binary() || !Mentions(fixed.ToExpr(), {kWarpVariable, kLaneVariable})) {
      fixed.Add(rest);
      return fixed.ToExpr();
    }
    rest.terms.insert(rest.terms.begin(), {Name(fixed.ToExpr(), owner + role), 1});
    return rest.ToExpr();
  }

  Expr Name(const Expr& value, const std::string& use) {
    std::set<std::string>& uses = uses_[ToString(value)];
    uses.insert(use);
    const std::string wanted = TrueName(value, uses);
    std::set<std::string> taken(program_.sizes.begin(), program_.sizes.end());
    for (const ir::Buffer& buffer : ir::Globals(program_)) taken.insert(buffer.name);
    for (const ir::Let& let : named_) {
      if (let.value == value) return Expr::Symbol(let.variable);
      taken.insert(let.variable);
    }
    std::string name = wanted;
    for (int suffix = 2; taken.contains(name); ++suffix) name = absl::StrCat(wanted, suffix);
    result_.push_back(named_.emplace_back(ir::Let{name, value}));
    return Expr::Symbol(name);
  }

  static bool Mentions(const Expr& expr, const std::set<std::string>& names) {
    const std::set<std::string> used = ir::Names(expr);
    return std::any_of(used.begin(), used.end(),
                       [&](const auto& name) { return names.contains(name); });
  }

  const ir::Program& program_;
  Uses& uses_;
  Block result_;
  std::vector<ir::Let> named_;
  std::set<std::string> varying_;
};

}  // namespace

ir::Step TidyIndices(const ir::Program& program, ir::Step kernel) {
  kernel.body = Simplified(kernel.body, {{kWarpVariable, kernel.warps + kernel.producers},
                                         {kLaneVariable, ir::kWarpSize}});
  Block& body = BlockBody(kernel)[0].As<ir::For>()->body;
  Hoister::Uses uses;
  Hoister(program, uses).Hoist(body);  // Only to find them.
  body = Hoister(program, uses).Hoist(body);
  // With one warp, every use of its number has been simplified away.
  if (kernel.warps == 1) body.erase(body.begin());
  return kernel;
}

}  // namespace lora::transforms
