#include "transforms/precision/fast_math.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <string_view>
#include <vector>

#include "ir/ops/operation.h"
#include "ir/scalar.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using ir::Scalar;

// Near zero, `far` would cancel. There x + a x^2 + b x^3 stands in.
Scalar WithSeries(const Scalar& x, float a, float b, const Scalar& far) {
  return Select(Abs(x) < 0x1p-5f, x * Fma(x, Fma(x, b, a), 1), far);
}

Scalar Exp(const Scalar& x) { return ir::Apply("ex2.approx", {x * std::numbers::log2e_v<float>}); }

// Whether it is a constant from 2^-100 to 2^100 in size, or the `1 + exp(x)` of a sigmoid.
bool HasSafeReciprocal(const ir::Formula& divisor) {
  const auto is = [](const ir::Term& term, std::string_view name) {
    return term.operation != nullptr && term.operation->name == name;
  };
  const auto constant = [](const ir::Term& term) {
    return term.kind == ir::Term::Kind::kConstant ? std::bit_cast<float>(term.leaf) : 0;
  };
  const ir::Term& last = divisor.result();
  if (!is(last, "+")) return std::abs(std::log2(std::abs(constant(last)))) <= 100;
  const ir::Term& a = divisor.terms[last.operands[0]];
  const ir::Term& b = divisor.terms[last.operands[1]];
  return (constant(a) == 1 && is(b, "ex2.approx")) || (constant(b) == 1 && is(a, "ex2.approx"));
}

Scalar Approximated(const ir::Operation& operation, const std::vector<Scalar>& operands) {
  const Scalar& x = operands[0];
  if (operation.name == "/") {
    return HasSafeReciprocal(operands[1].formula()) ? x * ir::Apply("rcp.approx", {operands[1]})
                                                    : Apply("div.full", operands);
  }
  if (operation.name == "exp") return Exp(x);
  if (operation.name == "expm1") return WithSeries(x, 0.5f, 1.0f / 6, Exp(x) - 1);
  if (operation.name == "log1p") {
    return WithSeries(x, -0.5f, 1.0f / 3,
                      ir::Apply("lg2.approx", {1 + x}) * std::numbers::ln2_v<float>);
  }
  return {operation, operands};
}

}  // namespace

absl::StatusOr<ir::Program> UseFastMath(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  auto* map = found->body.back().As<ir::Map>();
  if (map == nullptr || map->reduce || !ir::Is16Bit(TypeOf(program, *found, map->out)))
    return Refusal("`", step, "` does not end in a map with a 16-bit result");
  const ir::Map fast =
      MapOf(map->out, ir::Substitute(map->formula, {map->in.begin(), map->in.end()}, Approximated));
  const auto is_new = [&](const ir::Term& term) {
    return term.operation != nullptr &&
           std::ranges::count(map->formula.terms, term.operation, &ir::Term::operation) == 0;
  };
  if (std::ranges::none_of(fast.formula.terms, is_new))
    return Refusal("its formula has no `/`, `exp`, `expm1` or `log1p`");
  *map = fast;
  return program;
}

const PassOf<> kFastMathPass({.name = "fast_math",
                              .phase = Phase::kAlgebra,
                              .summary = "compute a 16-bit result by approximate instructions",
                              .preserves_bits = false},
                             [](const ir::Program& program, const Place& place, NoArgs,
                                const ir::Target&) { return UseFastMath(program, place.step); });

}  // namespace lora::transforms
