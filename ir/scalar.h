// Writes formulas as C++, and turns them into statements:
//
//   MapOf(y, Select(error <= 1e-4f + 1e-4f * Abs(acc), acc, NAN))
//
// Nothing is folded or contracted, so each operation rounds where it stands. An `int` is a float
// constant, and an `unsigned` is a word.

#ifndef IR_SCALAR_H_
#define IR_SCALAR_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/program.h"

namespace lora::ir {

// A formula together with its inputs: tiles for a map, or a thread's registers for an assignment.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor): these let formulas read as arithmetic.
  Scalar(float constant);
  Scalar(int constant) : Scalar(static_cast<float>(constant)) {}
  Scalar(unsigned constant);
  Scalar(View tile);
  Scalar(Operand slot);
  // NOLINTEND(google-explicit-constructor)
  Scalar(Expr integer, ScalarType type);
  // The operands have the types that `operation` takes.
  Scalar(const Operation& operation, const std::vector<Scalar>& operands);

  const Formula& formula() const { return formula_; }
  ScalarType type() const { return formula_.result().type; }

  // The same value, which printed text calls `name`.
  friend Scalar Named(std::string name, Scalar value);
  friend Scalar Lookup(const std::string& table, const Scalar& index);
  friend Map MapOf(View out, const Scalar& value);
  friend Assign AssignOf(Operand out, const Scalar& value);

 private:
  // Adds the terms of `other` that are new, and returns the position of its result.
  int Merge(const Scalar& other);

  Formula formula_;
  std::vector<std::variant<View, Operand>> inputs_;
};

Scalar Named(std::string name, Scalar value);

// The element of an input at an offset, which must be `word & constant` and so cannot leave it.
Scalar Lookup(const std::string& table, const Scalar& index);

// The statement's inputs are those of `value`, each once, from left to right.
Map MapOf(View out, const Scalar& value);
Map ReductionOf(Combiner combiner, View out, const Scalar& value);
Assign AssignOf(Operand out, const Scalar& value);

// `formula`, with `inputs` in place of its own, and what `rewrite` makes of each operation.
Scalar Substitute(
    const Formula& formula, const std::vector<Scalar>& inputs,
    const std::function<Scalar(const Term&, const std::vector<Scalar>&)>& rewrite = nullptr);

// Whether the map is `out = in[0]`, `out = 0` or `out = in[0] + in[1]`. No reduction is.
bool IsCopy(const Map& map);
bool IsZero(const Map& map);
bool IsSum(const Map& map);
// Whether it is `out = tf32.even(in[0])`, which TMA can do as it copies.
bool IsRoundingCopy(const Map& map);

// The row of ir/ops/operation.h with that name and those operands, which must exist.
Scalar Apply(std::string_view name, const std::vector<Scalar>& operands);

inline Scalar Float(const Expr& integer) { return {integer, ScalarType::kFloat}; }
inline Scalar Uint(const Expr& integer) { return {integer, ScalarType::kUint}; }

inline Scalar operator+(const Scalar& a, const Scalar& b) { return Apply("+", {a, b}); }
inline Scalar operator-(const Scalar& a, const Scalar& b) { return Apply("-", {a, b}); }
inline Scalar operator*(const Scalar& a, const Scalar& b) { return Apply("*", {a, b}); }
inline Scalar operator/(const Scalar& a, const Scalar& b) { return Apply("/", {a, b}); }
inline Scalar operator<(const Scalar& a, const Scalar& b) { return Apply("<", {a, b}); }
inline Scalar operator<=(const Scalar& a, const Scalar& b) { return Apply("<=", {a, b}); }
inline Scalar operator>(const Scalar& a, const Scalar& b) { return Apply(">", {a, b}); }
inline Scalar operator>=(const Scalar& a, const Scalar& b) { return Apply(">=", {a, b}); }
inline Scalar operator!(const Scalar& a) { return Apply("!", {a}); }
inline Scalar operator&&(const Scalar& a, const Scalar& b) { return Apply("&&", {a, b}); }
inline Scalar operator||(const Scalar& a, const Scalar& b) { return Apply("||", {a, b}); }
inline Scalar operator&(const Scalar& a, const Scalar& b) { return Apply("&", {a, b}); }
inline Scalar operator|(const Scalar& a, const Scalar& b) { return Apply("|", {a, b}); }
inline Scalar operator^(const Scalar& a, const Scalar& b) { return Apply("^", {a, b}); }
inline Scalar operator<<(const Scalar& a, unsigned by) { return Apply("<<", {a, by}); }
inline Scalar operator>>(const Scalar& a, unsigned by) { return Apply(">>", {a, by}); }

inline Scalar Fma(const Scalar& a, const Scalar& b, const Scalar& c) {
  return Apply("fma", {a, b, c});
}
inline Scalar Abs(const Scalar& x) { return Apply("abs", {x}); }
inline Scalar Min(const Scalar& a, const Scalar& b) { return Apply("min", {a, b}); }
inline Scalar Max(const Scalar& a, const Scalar& b) { return Apply("max", {a, b}); }
inline Scalar Sqrt(const Scalar& x) { return Apply("sqrt", {x}); }
inline Scalar ApproxSqrt(const Scalar& x) { return Apply("sqrt.approx", {x}); }
inline Scalar ApproxDiv(const Scalar& a, const Scalar& b) { return Apply("div.approx", {a, b}); }
inline Scalar Equal(const Scalar& a, const Scalar& b) { return Apply("==", {a, b}); }
inline Scalar NotEqual(const Scalar& a, const Scalar& b) { return Apply("!=", {a, b}); }
inline Scalar IsNan(const Scalar& x) { return Apply("isnan", {x}); }
inline Scalar Select(const Scalar& which, const Scalar& a, const Scalar& b) {
  return Apply("select", {which, a, b});
}
inline Scalar Bits(const Scalar& x) { return Apply("bits", {x}); }
inline Scalar FromBits(const Scalar& word) { return Apply("from_bits", {word}); }
inline Scalar ToFloat(const Scalar& value) { return Apply("to_float", {value}); }
// Each digit of `selector` picks a byte: 0 to 3 of `low`, and 4 to 7 of `high`.
inline Scalar Permute(const Scalar& low, const Scalar& high, unsigned selector) {
  return Apply("prmt", {low, high, selector});
}

// A reduction starts from its identity, and combines two values at a time.
float Identity(Combiner combiner);
Scalar Combine(Combiner combiner, const Scalar& a, const Scalar& b);

}  // namespace lora::ir

#endif  // IR_SCALAR_H_
