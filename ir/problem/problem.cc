#include "ir/problem/problem.h"

#include <utility>

#include "ir/problem/file.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

constexpr char kLora[] = R"(program lora v1 (m, n, k, r)
order down(r, k, n)
order main(m, k, n)
order up(m, r, n)
input W[m, k]
input X[k, n]
input A[m, r]
input B[k, r]
output Y[m, n]
scratch T[r, n]
scratch WX[m, n]
scratch AT[m, n]
step main {
  matmul WX = W, X order main
}
step down {
  matmul T = B', X order down
}
step up {
  matmul AT = A, T order up
}
step sum {
  map Y = WX + AT
}
problem {
  sizes m = d, n = d, k = d, r = 16
  d from 3584 to 4608 quoted 3584, 3601, 3840, 4000, 4096, 4352, 4607, 4608
  gemm main
  inputs unit: W normal, X normal, A normal, B normal
  inputs scaled: W normal / sqrt(k), X normal, A normal / sqrt(16), B normal / sqrt(k)
  inputs uniform: W uniform, X uniform, A uniform, B uniform
  accept allclose rtol 1e-4 atol 1e-4
}
)";

}  // namespace

Sizes Problem::SizesAt(int64_t d) const {
  Sizes sizes = fixed_sizes;
  for (const std::string& name : root.sizes) sizes.emplace(name, d);
  return sizes;
}

Arithmetic Problem::ArithmeticOf(const std::string& order, bool tf32) const {
  if (!FollowsReference() && !free_orders.contains(order)) return kUnknownArithmetic;
  const auto is_narrow = [&](const View& view) {
    return Is16Bit(FindGlobal(root, view.buffer)->type);
  };
  bool narrow = false;
  for (const Step& step : root.steps) {
    ForEach<Matmul>(step.body, [&](const Matmul& matmul) {
      narrow |= matmul.order == order && is_narrow(matmul.a) && is_narrow(matmul.b);
    });
  }
  if (narrow) return k16Bit;
  return tf32 ? kTf32Even : kFma;
}

absl::StatusOr<Case> Problem::FreeCase(Sizes sizes, bool tf32) const {
  LORA_ASSIGN_OR_RETURN(Case values, OneChainCase(root, std::move(sizes), kFma));
  for (auto& [name, order] : values.orders) order.arithmetic = ArithmeticOf(name, tf32);
  return values;
}

Problem LoraProblem() { return ParseProblem(kLora, "lora").value(); }

bool GeneratesMainGemm(const Problem& problem, const Program& program) {
  // Lowering dissolves a kernel's GEMMs into calls, so look for the library's instead.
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
