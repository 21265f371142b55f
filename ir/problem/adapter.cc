#include "ir/problem/adapter.h"

#include "ir/scalar.h"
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
  // A is the sum of its slices, in units of 1, 2^-7 and 2^-14, and each is exact in bf16. That has
  // fp32's exponents, but its subnormals end 16 bits sooner.
  Scalar rest = WholeView(a);
  for (int i = 0; i < kSlices; ++i) {
    const Scalar cut = Named("cut", FromBits(Bits(rest) & ~0xffffU));
    slice.body.push_back(MapOf({slices.name, {{{r * i, r}, {0, k}}}}, cut));
    rest = Named("rest", (rest - cut) * 0x1p7f);
  }
  const auto sum = [&](int i) { return View{sums.name, {{{0, m}, {r * i, r}}}}; };
  const Map join = MapOf(WholeView(t), Fma(Fma(sum(2), 0x1p-7f, sum(1)), 0x1p-7f, sum(0)));
  const Matmul down{WholeView(sums), WholeView(d), WholeView(slices, /*transposed=*/true), "down"};
  return {.name = "adapter_down",
          .orders = {{"down", m, k, r * kSlices}},
          .inputs = {d, a},
          .outputs = {t},
          .scratch = {slices, sums},
          .steps = {slice, {.name = "down", .body = {down}}, {.name = "join", .body = {join}}}};
}

// S is fetched first, so that the GEMM hides its latency.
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
                     .body = {MapOf(WholeView(base), WholeView(s)),
                              Matmul{WholeView(sum), WholeView(t), WholeView(b), "up"},
                              MapOf(WholeView(y), WholeView(base) + WholeView(sum))}}}};
}

}  // namespace

Problem AdapterProblem(const Layer& layer, AdapterGemm gemm) {
  const Expr m = Expr::Symbol("m");
  const Expr r = Expr::Symbol("r");
  Problem problem = LayerProblem(layer);
  Program root = gemm == AdapterGemm::kDown ? DownRoot(m, Expr::Symbol("k"), r)
                                            : UpRoot(layer.type, m, Expr::Symbol("n"), r);
  root.sizes = problem.root.sizes;
  problem.root = root;
  problem.main_order = root.orders[0].name;
  problem.free_orders = {problem.main_order};
  problem.families.clear();
  return problem;
}

}  // namespace lora::ir
