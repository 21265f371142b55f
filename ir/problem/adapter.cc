#include "ir/problem/adapter.h"

#include "ir/walk.h"

namespace lora::ir {
namespace {

constexpr int kSlices = 3;

Buffer Matrix(const char* name, const Expr& rows, const Expr& cols,
              ElementType type = ElementType::kF32, Space space = Space::kGlobal) {
  return {name, space, Layout::RowMajor(rows, cols), type};
}

Program DownRoot(const Expr& m, const Expr& k, const Expr& r) {
  const Buffer d = Matrix("D", m, k, ElementType::kBf16);
  const Buffer a = Matrix("A", r, k);
  const Buffer t = Matrix("T", m, r);
  const Buffer slices = Matrix("A_slices", r * kSlices, k, ElementType::kBf16);
  const Buffer sums = Matrix("T_slices", m, r * kSlices);
  Step slice{.name = "slice"};
  Map join{"join.bf16", WholeView(t)};
  for (int i = 0; i < kSlices; ++i) {
    slice.body.push_back(Map{.function = "slice.bf16",
                             .out = {slices.name, {{{r * i, r}, {0, k}}}},
                             .in = {WholeView(a)},
                             .scalars = {i}});
    join.in.push_back({sums.name, {{{0, m}, {r * i, r}}}});
  }
  const Matmul down{WholeView(sums), WholeView(d), WholeView(slices, /*transposed=*/true), "down"};
  return {.name = "adapter_down",
          .orders = {{"down", m, k, r * kSlices}},
          .inputs = {d, a},
          .outputs = {t},
          .scratch = {slices, sums},
          .steps = {slice, {.name = "down", .body = {down}}, {.name = "join", .body = {join}}}};
}

// S is fetched first, so that the product hides its latency.
Program UpRoot(ElementType type, const Expr& m, const Expr& n, const Expr& r) {
  const Buffer s = Matrix("S", m, n, type);
  const Buffer t = Matrix("T", m, r);
  const Buffer b = Matrix("B", r, n);
  const Buffer y = Matrix("Y", m, n, type);
  const Buffer base = Matrix("base", m, n, type, Space::kRegister);
  const Buffer sum = Matrix("up_acc", m, n, ElementType::kF32, Space::kRegister);
  return {.name = "adapter_up",
          .orders = {{"up", m, r, n}},
          .inputs = {s, t, b},
          .outputs = {y},
          .steps = {{.name = "up",
                     .buffers = {base, sum},
                     .body = {Map{"copy", WholeView(base), {WholeView(s)}},
                              Matmul{WholeView(sum), WholeView(t), WholeView(b), "up"},
                              Map{"add", WholeView(y), {WholeView(base), WholeView(sum)}}}}}};
}

}  // namespace

Problem AdapterProblem(const Layer& layer, AdapterProduct product) {
  const Expr m = Expr::Symbol("m");
  const Expr r = Expr::Symbol("r");
  Problem problem = LayerProblem(layer);
  Program root = product == AdapterProduct::kDown ? DownRoot(m, Expr::Symbol("k"), r)
                                                  : UpRoot(layer.type, m, Expr::Symbol("n"), r);
  root.sizes = problem.root.sizes;
  problem.root = root;
  problem.main_order = root.orders[0].name;
  problem.free_orders = {problem.main_order};
  problem.families.clear();
  return problem;
}

}  // namespace lora::ir
