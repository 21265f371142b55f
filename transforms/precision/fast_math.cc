#include "transforms/precision/fast_math.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include "ir/ops/operation.h"
#include "ir/scalar.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using ir::Scalar;
using ir::Term;

// The instructions flush subnormal numbers, so both keep clear of them until a last product.
Scalar Exp(const Scalar& x) {
  const Scalar root = ir::Apply("ex2.approx", {x * (std::numbers::log2e_v<float> / 2)});
  return root * root;
}
Scalar ReciprocalOfLarge(const Scalar& x) { return ir::Apply("rcp.approx", {x * 0.25f}) * 0.25f; }

// Near zero, `far` would cancel. There x + a x^2 + b x^3 stands in.
Scalar WithSeries(const Scalar& x, float a, float b, const Scalar& far) {
  return Select(Abs(x) < 0x1p-5f, x * Fma(x, Fma(x, b, a), 1), far);
}

float ConstantOrZero(const Term& term) {
  return term.kind == Term::Kind::kConstant ? std::bit_cast<float>(term.leaf) : 0;
}

bool IsOnePlusExp(const ir::Formula& formula, const Term& term) {
  const Term& a = formula.terms[term.operands[0]];
  const Term& b = formula.terms[term.operands[1]];
  return term.Applies("+") && ((ConstantOrZero(a) == 1 && b.Applies("exp")) ||
                               (ConstantOrZero(b) == 1 && a.Applies("exp")));
}

// Whether a comparison or a conversion depends on the term. Its last bit may then decide.
bool Decides(const ir::Formula& formula, const Term& term) {
  std::vector<bool> depends(formula.terms.size());
  for (size_t i = 0; i < formula.terms.size(); ++i) {
    const Term& each = formula.terms[i];
    depends[i] = &each == &term;
    for (size_t j = 0; each.operation != nullptr && j < each.operation->operands.size(); ++j)
      depends[i] = depends[i] || depends[each.operands[j]];
    if (depends[i] && each.type != ir::ScalarType::kFloat) return true;
  }
  return false;
}

std::optional<Scalar> Approximated(const ir::Formula& formula, const Term& term,
                                   const std::vector<Scalar>& operands) {
  const Scalar& x = operands[0];
  if (term.Applies("exp")) return Exp(x);
  if (term.Applies("expm1")) return WithSeries(x, 0.5f, 1.0f / 6, Exp(x) - 1);
  if (term.Applies("log1p")) {
    return WithSeries(x, -0.5f, 1.0f / 3,
                      ir::Apply("lg2.approx", {1 + x}) * std::numbers::ln2_v<float>);
  }
  if (!term.Applies("/")) return std::nullopt;
  const Term& divisor = formula.terms[term.operands[1]];
  if (IsOnePlusExp(formula, divisor)) return x * ReciprocalOfLarge(operands[1]);
  if (Decides(formula, term)) return std::nullopt;  // Unlike an `exp`, it may be exact.
  const float reciprocal = 1 / ConstantOrZero(divisor);
  return std::isnormal(reciprocal) ? x * reciprocal : Apply("div.full", operands);
}

}  // namespace

absl::StatusOr<ir::Program> UseFastMath(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  auto* map = found->body.back().As<ir::Map>();
  if (map == nullptr || map->reduce || !ir::Is16Bit(TypeOf(program, *found, map->out)))
    return Refusal("`", step, "` does not end in a map with a 16-bit result");
  bool changed = false;
  const auto rewrite = [&](const Term& term, const std::vector<Scalar>& operands) {
    const std::optional<Scalar> fast = Approximated(map->formula, term, operands);
    changed |= fast.has_value();
    return fast.value_or(Scalar(*term.operation, operands));
  };
  *map = MapOf(map->out, ir::Substitute(map->formula, {map->in.begin(), map->in.end()}, rewrite));
  if (!changed) return Refusal("its formula has no `/`, `exp`, `expm1` or `log1p` to approximate");
  if (map->formula.terms.size() > ir::kMaxTerms)
    return Refusal("the formula would have more than ", ir::kMaxTerms, " terms");
  return program;
}

const PassOf<> kFastMathPass({.name = "fast_math",
                              .phase = Phase::kAlgebra,
                              .summary = "compute a 16-bit result by approximate instructions",
                              .preserves_bits = false},
                             [](const ir::Program& program, const Place& place, NoArgs,
                                const ir::Target&) { return UseFastMath(program, place.step); });

}  // namespace lora::transforms
