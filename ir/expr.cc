#include "ir/expr.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace lora::ir {

struct Expr::Node {
  Op op = Op::kConstant;
  int64_t value = 0;
  std::string name;
  std::vector<Expr> operands;
};

Expr::Expr(int64_t value) : node_(std::make_shared<Node>(Node{.value = value})) {}

Expr Expr::Symbol(std::string name) {
  return Expr(std::make_shared<Node>(Node{.op = Op::kSymbol, .name = std::move(name)}));
}

Expr Expr::Load(std::string table, Expr index) {
  return Expr(std::make_shared<Node>(
      Node{.op = Op::kLoad, .name = std::move(table), .operands = {std::move(index)}}));
}

Expr Expr::Binary(Op op, Expr lhs, Expr rhs) {
  return Expr(std::make_shared<Node>(Node{.op = op, .operands = {std::move(lhs), std::move(rhs)}}));
}

Op Expr::op() const { return node_->op; }
const std::string& Expr::name() const { return node_->name; }
const Expr& Expr::lhs() const { return node_->operands[0]; }
const Expr& Expr::rhs() const { return node_->operands[1]; }

std::optional<int64_t> Expr::constant() const {
  if (op() != Op::kConstant) return std::nullopt;
  return node_->value;
}

bool Expr::operator==(const Expr& other) const {
  const Node& a = *node_;
  const Node& b = *other.node_;
  return &a == &b ||
         (a.op == b.op && a.value == b.value && a.name == b.name && a.operands == b.operands);
}

int64_t Compute(Op op, int64_t lhs, int64_t rhs) {
  switch (op) {
    case Op::kAdd:
      return lhs + rhs;
    case Op::kSub:
      return lhs - rhs;
    case Op::kMul:
    case Op::kWideMul:
      return lhs * rhs;
    case Op::kDiv:
      return lhs / rhs;
    case Op::kMod:
      return lhs % rhs;
    case Op::kXor:
      return lhs ^ rhs;
    case Op::kMin:
      return std::min(lhs, rhs);
    case Op::kLess:
      return lhs < rhs;
    case Op::kLessEqual:
      return lhs <= rhs;
    case Op::kEqual:
      return lhs == rhs;
    default:
      return lhs != 0 && rhs != 0;
  }
}

Expr Fold(Op op, const Expr& lhs, const Expr& rhs) {
  const std::optional<int64_t> a = lhs.constant();
  const std::optional<int64_t> b = rhs.constant();
  const bool divides = op == Op::kDiv || op == Op::kMod;
  if (a && b && !(divides && b == 0)) return Compute(op, *a, *b);
  if (op == Op::kAdd || op == Op::kXor) {
    if (a == 0) return rhs;
    if (b == 0) return lhs;
  } else if (op == Op::kMul || op == Op::kAnd) {
    if (a == 0 || b == 0) return 0;
    if (a == 1) return rhs;
    if (b == 1) return lhs;
  } else if ((op == Op::kSub && b == 0) || (op == Op::kDiv && b == 1)) {
    return lhs;
  } else if (op == Op::kMod && b == 1) {
    return 0;
  }
  return Expr::Binary(op, lhs, rhs);
}

Expr Rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rewrite) {
  if (expr.is_binary()) {
    return rewrite(Fold(expr.op(), Rewrite(expr.lhs(), rewrite), Rewrite(expr.rhs(), rewrite)));
  }
  if (expr.op() == Op::kLoad) return rewrite(Expr::Load(expr.name(), Rewrite(expr.lhs(), rewrite)));
  return rewrite(expr);
}

Expr Substitute(const Expr& expr, const std::string& symbol, const Expr& value) {
  return Rewrite(expr, [&](const Expr& node) {
    return node.op() == Op::kSymbol && node.name() == symbol ? value : node;
  });
}

namespace {

void CollectNames(const Expr& expr, std::set<std::string>& names) {
  if (expr.op() == Op::kSymbol || expr.op() == Op::kLoad) names.insert(expr.name());
  if (expr.op() == Op::kLoad || expr.is_binary()) CollectNames(expr.lhs(), names);
  if (expr.is_binary()) CollectNames(expr.rhs(), names);
}

struct Infix {
  const char* text;
  int precedence;
};

constexpr int kAtom = 6;

Infix InfixOf(Op op) {
  switch (op) {
    case Op::kMul:
      return {" * ", 5};
    case Op::kDiv:
      return {" / ", 5};
    case Op::kMod:
      return {" % ", 5};
    case Op::kAdd:
      return {" + ", 4};
    case Op::kSub:
      return {" - ", 4};
    case Op::kLess:
      return {" < ", 3};
    case Op::kLessEqual:
      return {" <= ", 3};
    case Op::kEqual:
      return {" == ", 2};
    case Op::kAnd:
      return {" && ", 1};
    case Op::kXor:
      return {" ^ ", 0};
    default:
      return {"", kAtom};
  }
}

std::string Print(const Expr& expr, int least_precedence) {
  const std::string text = ToString(expr);
  return InfixOf(expr.op()).precedence < least_precedence ? absl::StrCat("(", text, ")") : text;
}

}  // namespace

std::set<std::string> Names(const Expr& expr) {
  std::set<std::string> names;
  CollectNames(expr, names);
  return names;
}

bool IsWide(const Expr& expr) {
  return expr.op() == Op::kWideMul ||
         (expr.is_binary() && (IsWide(expr.lhs()) || IsWide(expr.rhs())));
}

std::string ToString(const Expr& expr) {
  switch (expr.op()) {
    case Op::kConstant:
      return absl::StrCat(*expr.constant());
    case Op::kSymbol:
      return expr.name();
    case Op::kLoad:
      return absl::StrCat(expr.name(), "[", ToString(expr.lhs()), "]");
    case Op::kMin:
      return absl::StrCat("min(", ToString(expr.lhs()), ", ", ToString(expr.rhs()), ")");
    case Op::kWideMul:
      return absl::StrCat("mul64(", ToString(expr.lhs()), ", ", ToString(expr.rhs()), ")");
    case Op::kXor:
      return absl::StrCat(Print(expr.lhs(), kAtom), " ^ ", Print(expr.rhs(), kAtom));
    default:
      const Infix infix = InfixOf(expr.op());
      return absl::StrCat(Print(expr.lhs(), infix.precedence), infix.text,
                          Print(expr.rhs(), infix.precedence + 1));
  }
}

}  // namespace lora::ir
