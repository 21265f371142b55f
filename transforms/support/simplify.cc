#include "transforms/support/simplify.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::Op;

Sum Atom(const Expr& expr) {
  if (const auto value = expr.constant()) return {.constant = *value};
  return {.terms = {{expr, 1}}};
}

bool IsNonNegative(const Sum& sum) {
  return sum.constant >= 0 &&
         std::all_of(sum.terms.begin(), sum.terms.end(),
                     [](const Sum::Term& term) { return term.coefficient > 0; });
}

std::optional<int64_t> Greatest(const Expr& expr, const Extents& extents) {
  if (expr.op() == Op::kSymbol) {
    const auto found = extents.find(expr.name());
    return found == extents.end() ? std::nullopt : std::optional(found->second - 1);
  }
  if (!expr.is_binary()) return expr.constant();
  const auto lhs = Greatest(expr.lhs(), extents);
  const auto rhs = Greatest(expr.rhs(), extents);
  if (expr.op() == Op::kMod && rhs) return *rhs - 1;
  if (!lhs || !rhs) return std::nullopt;
  if (expr.op() == Op::kXor) return std::bit_ceil<uint64_t>(std::max(*lhs, *rhs) + 1) - 1;
  const bool grows = expr.op() == Op::kAdd || expr.op() == Op::kMul ||
                     (expr.op() == Op::kDiv && expr.rhs().constant());
  return grows ? std::optional(ir::Compute(expr.op(), *lhs, *rhs)) : std::nullopt;
}

// sum = quotient * divisor + rest.
struct Division {
  Sum quotient;
  Sum rest;
  bool exact;  // The rest is less than the divisor.
};

Division DivideTerms(const Sum& sum, int64_t divisor, const Extents& extents) {
  Division parts{{.constant = sum.constant / divisor}, {.constant = sum.constant % divisor}};
  for (const auto& [atom, coefficient] : sum.terms) {
    if (coefficient % divisor == 0) {
      parts.quotient.terms.push_back({atom, coefficient / divisor});
    } else {
      parts.rest.terms.push_back({atom, coefficient});
    }
  }
  parts.exact = Greatest(parts.rest.ToExpr(), extents).value_or(divisor) < divisor;
  return parts;
}

// x / a / b is x / (a * b), so that equal quotients look alike.
Expr Quotient(const Expr& dividend, int64_t divisor) {
  const bool nested = dividend.op() == Op::kDiv && dividend.rhs().constant();
  return nested ? dividend.lhs() / (dividend.rhs() * divisor) : dividend / divisor;
}

// The quotient and the remainder of a non-negative sum.
std::pair<Sum, Sum> Divide(const Sum& sum, int64_t divisor, const Extents& extents) {
  Division parts = DivideTerms(sum, divisor, extents);
  if (parts.exact) return {parts.quotient, parts.rest};
  // Low digits that cannot carry stay out of the division.
  for (int64_t factor = divisor / 2; factor > 1 && divisor % factor == 0; factor /= 2) {
    Division low = DivideTerms(parts.rest, factor, extents);
    if (!low.exact) continue;
    const auto [quotient, remainder] = Divide(low.quotient, divisor / factor, extents);
    parts.quotient.Add(quotient);
    low.rest.Add(remainder, factor);
    return {parts.quotient, low.rest};
  }
  const Expr rest = parts.rest.ToExpr();
  parts.quotient.Add(Atom(Quotient(rest, divisor)));
  return {parts.quotient, Atom(rest % divisor)};
}

// x % a + x / a * a is x.
Sum JoinDigits(Sum sum) {
  for (const Sum::Term& low : sum.terms) {
    if (low.atom.op() != Op::kMod || !low.atom.rhs().constant()) continue;
    const int64_t radix = *low.atom.rhs().constant();
    const Expr high = Quotient(low.atom.lhs(), radix);
    const bool has_high = std::any_of(sum.terms.begin(), sum.terms.end(), [&](const auto& term) {
      return term.atom == high && term.coefficient == low.coefficient * radix;
    });
    if (!has_high) continue;
    Sum joined = sum;
    joined.Add(Atom(low.atom), -low.coefficient);
    joined.Add(Atom(high), -low.coefficient * radix);
    joined.Add(ToSum(low.atom.lhs()), low.coefficient);
    return JoinDigits(joined);
  }
  return sum;
}

}  // namespace

void Sum::Add(const Sum& other, int64_t factor) {
  constant += other.constant * factor;
  for (const Term& added : other.terms) {
    auto same = std::find_if(terms.begin(), terms.end(),
                             [&](const Term& term) { return term.atom == added.atom; });
    if (same == terms.end()) same = terms.insert(same, {added.atom, 0});
    same->coefficient += added.coefficient * factor;
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
}

Expr Sum::ToExpr() const {
  Expr added = 0;
  for (const auto& [atom, coefficient] : terms) {
    if (coefficient > 0) added = added + atom * coefficient;
  }
  if (constant > 0) added = added + constant;
  for (const auto& [atom, coefficient] : terms) {
    if (coefficient < 0) added = added - atom * -coefficient;
  }
  return constant < 0 ? added - -constant : added;
}

bool IsMultiple(const Expr& expr, int64_t divisor) {
  const Sum rest = DivideTerms(ToSum(expr), divisor, {}).rest;
  return rest.terms.empty() && rest.constant == 0;
}

Sum ToSum(const Expr& expr, const Extents& extents) {
  if (expr.op() == Op::kLoad) return Atom(Expr::Load(expr.name(), Simplify(expr.lhs(), extents)));
  if (!expr.is_binary()) return Atom(Greatest(expr, extents) == 0 ? 0 : expr);

  Sum lhs = ToSum(expr.lhs(), extents);
  Sum rhs = ToSum(expr.rhs(), extents);
  const Op op = expr.op();
  if (op == Op::kAdd || op == Op::kSub) {
    lhs.Add(rhs, op == Op::kAdd ? 1 : -1);
    return JoinDigits(lhs);
  }
  if (op == Op::kMul && (lhs.terms.empty() || rhs.terms.empty())) {
    if (lhs.terms.empty()) std::swap(lhs, rhs);
    Sum product;
    product.Add(lhs, rhs.constant);
    return product;
  }
  const bool divides = op == Op::kDiv || op == Op::kMod;
  if (divides && rhs.terms.empty() && rhs.constant > 0 && IsNonNegative(lhs)) {
    const auto [quotient, remainder] = Divide(lhs, rhs.constant, extents);
    return op == Op::kDiv ? quotient : remainder;
  }
  const Expr folded = ir::Fold(op, lhs.ToExpr(), rhs.ToExpr());
  return folded.op() == op || !folded.is_binary() ? Atom(folded) : ToSum(folded, extents);
}

}  // namespace lora::transforms
