#include "ir/problem/problem.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

Step Product(const std::string& name, const Buffer& out, View a, const Buffer& b) {
  return {.name = name, .body = {Matmul{WholeView(out), std::move(a), WholeView(b), name}}};
}

Program LoraRoot() {
  const Expr m = Expr::Symbol("m");
  const Expr n = Expr::Symbol("n");
  const Expr k = Expr::Symbol("k");
  const Expr r = Expr::Symbol("r");
  const auto matrix = [](const char* name, const Expr& rows, const Expr& cols) {
    return Buffer{.name = name, .layout = Layout::RowMajor(rows, cols)};
  };
  const Buffer w = matrix("W", m, k);
  const Buffer x = matrix("X", k, n);
  const Buffer a = matrix("A", m, r);
  const Buffer b = matrix("B", k, r);
  const Buffer y = matrix("Y", m, n);
  const Buffer t = matrix("T", r, n);
  const Buffer wx = matrix("WX", m, n);
  const Buffer at = matrix("AT", m, n);
  return {
      .name = "lora",
      .sizes = {"m", "n", "k", "r"},
      .orders = {{"down", r, k, n}, {"main", m, k, n}, {"up", m, r, n}},
      .inputs = {w, x, a, b},
      .outputs = {y},
      .scratch = {t, wx, at},
      .steps = {Product("main", wx, WholeView(w), x),
                Product("down", t, WholeView(b, /*transposed=*/true), x),
                Product("up", at, WholeView(a), t),
                {.name = "sum",
                 .body = {Map{"add", WholeView(y), {WholeView(wx), WholeView(at)}}}}},
  };
}

}  // namespace

Sizes Problem::SizesAt(int64_t d) const {
  Sizes sizes = fixed_sizes;
  for (const std::string& name : root.sizes) sizes.emplace(name, d);
  return sizes;
}

Arithmetic Problem::ArithmeticOf(const std::string& order, bool tf32) const {
  if (!free_orders.contains(order)) return kUnknownArithmetic;
  bool narrow = false;
  for (const Step& step : root.steps) {
    ForEach<Matmul>(step.body, [&](const Matmul& matmul) {
      narrow |= matmul.order == order && IsNarrow(FindGlobal(root, matmul.a.buffer)->type);
    });
  }
  if (narrow) return kNarrow;
  return tf32 ? kTf32Even : kFma;
}

absl::StatusOr<Case> Problem::FreeCase(Sizes sizes, bool tf32) const {
  LORA_ASSIGN_OR_RETURN(Case values, OneChainCase(root, std::move(sizes), kFma));
  for (auto& [name, order] : values.orders) order.arithmetic = ArithmeticOf(name, tf32);
  return values;
}

Problem LoraProblem() {
  const Draw unit;
  const Draw by_depth{.variance_divisor = Expr::Symbol("k")};
  const Draw quarter{.variance_divisor = 16};
  const Draw uniform{.distribution = Distribution::kUniform};
  return {
      .root = LoraRoot(),
      .main_order = "main",
      .families = {{"unit", {unit, unit, unit, unit}},
                   {"scaled", {by_depth, unit, quarter, by_depth}},
                   {"uniform", {uniform, uniform, uniform, uniform}}},
      .rtol = 1e-4,
      .atol = 1e-4,
      .fixed_sizes = {{"r", 16}},
      .least_d = 3584,
      .greatest_d = 4608,
      .quoted_d = {3584, 3601, 3840, 4000, 4096, 4352, 4607, 4608},
  };
}

std::string StatementOf(const Problem& problem) {
  return problem.layer ? ToString(*problem.layer) : "";
}

bool GeneratesMainProduct(const Problem& problem, const Program& program) {
  // Lowering dissolves a kernel's products into calls, so look for the library's instead.
  bool in_library = false;
  for (const Step& step : program.steps) {
    // Under a mask, the library only stands behind a kernel.
    if (step.executor == Executor::kKernel || FindFirst<Mask>(step.body)) continue;
    ForEach<Matmul>(
        step.body, [&](const Matmul& matmul) { in_library |= matmul.order == problem.main_order; });
  }
  return !in_library;
}

}  // namespace lora::ir
