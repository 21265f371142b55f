#include "ir/case.h"

#include <utility>

#include "ir/status.h"

namespace lora::ir {
namespace {

// Splits "main.chains" into its order, null if there is none, and "chains".
std::pair<const Order*, std::string> FindField(const std::string& name, const Case& values) {
  const size_t dot = name.find('.');
  const auto order = values.orders.find(name.substr(0, dot));
  if (dot == std::string::npos || order == values.orders.end()) return {nullptr, ""};
  return {&order->second, name.substr(dot + 1)};
}

absl::StatusOr<int64_t> LookUp(const std::string& name, const Case& values,
                               const Sizes& variables) {
  for (const Sizes* scope : {&variables, &values.sizes}) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  const auto [order, field] = FindField(name, values);
  if (field == "arithmetic") return order->arithmetic;
  if (field == "chains") return order->chains;
  if (field == "seams") return order->seams;
  if (field == "alignment") return order->alignment;
  return Invalid("`", name, "` has no value");
}

}  // namespace

absl::StatusOr<int64_t> Evaluate(const Expr& expr, const Case& values, const Sizes& variables) {
  if (expr.op() == Op::kConstant) return *expr.constant();
  if (expr.op() == Op::kSymbol) return LookUp(expr.name(), values, variables);
  LORA_ASSIGN_OR_RETURN(const int64_t lhs, Evaluate(expr.lhs(), values, variables));
  if (expr.op() == Op::kLoad) {
    const auto [order, field] = FindField(expr.name(), values);
    if (field != "bounds") return Invalid("`", expr.name(), "` is not a table");
    if (lhs < 0 || lhs > 2 * order->chains) return Invalid(expr.name(), " has no entry ", lhs);
    return order->bounds[lhs];
  }
  LORA_ASSIGN_OR_RETURN(const int64_t rhs, Evaluate(expr.rhs(), values, variables));
  if ((expr.op() == Op::kDiv || expr.op() == Op::kMod) && rhs == 0) {
    return Invalid("`", ToString(expr), "` divides by zero");
  }
  return Compute(expr.op(), lhs, rhs);
}

absl::Status CheckAssumptions(const Program& program, const Case& values) {
  for (const Expr& assumption : program.assumptions) {
    LORA_ASSIGN_OR_RETURN(const int64_t holds, Evaluate(assumption, values));
    if (holds == 0) return Refusal("the assumption `", ToString(assumption), "` does not hold");
  }
  return absl::OkStatus();
}

absl::StatusOr<Case> OneChainCase(const Program& program, Sizes sizes, Arithmetic arithmetic) {
  Case values{.sizes = std::move(sizes)};
  for (const OrderSite& site : program.orders) {
    LORA_ASSIGN_OR_RETURN(const int64_t depth, Evaluate(site.depth, values));
    values.orders[site.name] = Order::OneChain(arithmetic, static_cast<int>(depth));
  }
  return values;
}

}  // namespace lora::ir
