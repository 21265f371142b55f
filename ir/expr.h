// Integer expressions: sizes, indices, bounds and conditions.

#ifndef IR_EXPR_H_
#define IR_EXPR_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

namespace lora::ir {

// Division and remainder are only ever applied to non-negative values. Conditions are 0 or 1.
enum class Op {
  kConstant,
  kSymbol,  // A size, a loop or let variable, or a field of an order such as `main.chains`.
  // `main.bounds[lhs]`; or the integer in a register's slot `lhs`; or whether the element
  // `lhs` of a global buffer is not zero.
  kLoad,
  kAdd,
  kSub,
  kMul,
  kWideMul,  // On a GPU its result has 64 bits, as has any expression around it. All else has 32.
  kDiv,
  kMod,
  kXor,
  kMin,
  kLess,
  kLessEqual,
  kEqual,
  kAnd,
};

// An immutable tree that is cheap to copy. Equality is structural.
class Expr {
 public:
  Expr() : Expr(0) {}
  Expr(int64_t value);  // NOLINT(google-explicit-constructor): lets `i * 4` read as arithmetic.

  static Expr Symbol(std::string name);
  static Expr Load(std::string table, Expr index);
  // Exactly this node. The operators below fold constants and identities.
  static Expr Binary(Op op, Expr lhs, Expr rhs);

  Op op() const;
  bool is_binary() const { return op() > Op::kLoad; }
  std::optional<int64_t> constant() const;
  const std::string& name() const;  // Of a symbol or a table.
  const Expr& lhs() const;          // Of a binary node, or the index of a load.
  const Expr& rhs() const;

  bool operator==(const Expr& other) const;

 private:
  struct Node;
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  std::shared_ptr<const Node> node_;
};

// The meaning of a binary `op`. A divisor must not be zero.
int64_t Compute(Op op, int64_t lhs, int64_t rhs);

// `lhs op rhs`, with constants and identities folded.
Expr Fold(Op op, const Expr& lhs, const Expr& rhs);

inline Expr operator+(const Expr& a, const Expr& b) { return Fold(Op::kAdd, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return Fold(Op::kSub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return Fold(Op::kMul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return Fold(Op::kDiv, a, b); }
inline Expr operator%(const Expr& a, const Expr& b) { return Fold(Op::kMod, a, b); }
inline Expr Xor(const Expr& a, const Expr& b) { return Fold(Op::kXor, a, b); }
inline Expr Min(const Expr& a, const Expr& b) { return Fold(Op::kMin, a, b); }
inline Expr Less(const Expr& a, const Expr& b) { return Fold(Op::kLess, a, b); }
inline Expr LessEqual(const Expr& a, const Expr& b) { return Fold(Op::kLessEqual, a, b); }
inline Expr Equal(const Expr& a, const Expr& b) { return Fold(Op::kEqual, a, b); }
inline Expr And(const Expr& a, const Expr& b) { return Fold(Op::kAnd, a, b); }
inline Expr CeilDiv(const Expr& a, int64_t b) { return (a + (b - 1)) / b; }

// Rebuilds `expr` from the leaves up, passing every node through `rewrite`.
Expr Rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& rewrite);

Expr Substitute(const Expr& expr, const std::string& symbol, const Expr& value);

// The names of the symbols and tables in `expr`.
std::set<std::string> Names(const Expr& expr);

// Whether `expr` holds a `kWideMul`.
bool IsWide(const Expr& expr);

// C syntax, with `min(a, b)` and `mul64(a, b)`. Operands of `^` are parenthesised, as is `^` inside
// anything else.
std::string ToString(const Expr& expr);

}  // namespace lora::ir

#endif  // IR_EXPR_H_
