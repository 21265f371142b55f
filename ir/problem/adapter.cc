#include "ir/problem/adapter.h"

#include <algorithm>

#include "ir/problem/dequantise.h"
#include "ir/problem/dropout.h"
#include "ir/scalar.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

Buffer Matrix(const char* name, const Expr& rows, const Expr& cols,
              ElementType type = ElementType::kF32, Space space = Space::kGlobal) {
  return {name, space, Layout::RowMajor(rows, cols), type};
}

// The layer, with T in place of the inputs that it is computed from.
Problem MainProblem(const Layer& layer) {
  constexpr int kD = 1;
  constexpr int kA = 3;
  Problem problem = LayerProblem(layer);
  Program& root = problem.root;
  root.inputs[kA] = root.outputs.back();
  root.outputs.pop_back();
  root.inputs.erase(root.inputs.begin() + kD);
  std::vector<Draw>& draws = problem.families[0].draws;
  draws[kA] = draws[kD];
  draws.erase(draws.begin() + kD);
  std::erase_if(root.steps, [](const Step& step) { return step.name == "down"; });
  std::erase_if(root.orders, [](const OrderSite& order) { return order.name == "down"; });
  problem.free_orders.erase("down");
  return problem;
}

Expr Threshold() { return Expr::Symbol("threshold"); }

// The same for every element of `like`.
View DeclareSeed(Program& root, const View& like) {
  Layout layout = Layout::RowMajor(like.ranges[kRows].extent, like.ranges[kCols].extent);
  for (std::vector<Mode>& modes : layout.dims) modes[0].stride = 0;
  return WholeView(root.inputs.emplace_back(Buffer{.name = "seed", .layout = layout}));
}

void MaskLowRankTerm(Program& root) {
  Map& sum = *std::ranges::find(root.steps, "sum", &Step::name)->body[0].As<Map>();
  sum = MapOf(sum.out, sum.in[0] + Dropout(sum.in[1], DeclareSeed(root, sum.out), Threshold()));
  root.sizes.emplace_back("threshold");
}

// S is fetched first, so that the GEMM hides its latency.
Program UpRoot(ElementType type, const Expr& m, const Expr& n, const Expr& r, bool dropout) {
  const Buffer s = Matrix("S", m, n, type);
  const Buffer t = Matrix("T", m, r);
  const Buffer b = Matrix("B", r, n);
  const Buffer y = Matrix("Y", m, n, type);
  const Buffer base = Matrix("base", m, n, type, Space::kRegister);
  const Buffer sum = Matrix("up_acc", m, n, ElementType::kF32, Space::kRegister);
  Program root{
      .name = "adapter_up", .orders = {{"up", m, r, n}}, .inputs = {s, t, b}, .outputs = {y}};
  Scalar term = WholeView(sum);
  if (dropout) term = Dropout(term, DeclareSeed(root, WholeView(y)), Threshold());
  root.steps = {{.name = "up",
                 .buffers = {base, sum},
                 .body = {MapOf(WholeView(base), WholeView(s)),
                          Matmul{WholeView(sum), WholeView(t), WholeView(b), "up"},
                          MapOf(WholeView(y), WholeView(base) + term)}}};
  return root;
}

Program DropoutRoot(ElementType type, const Expr& m, const Expr& k) {
  Program root{.name = "adapter_dropout",
               .inputs = {Matrix("X", m, k, type)},
               .outputs = {Matrix("D", m, k, type)}};
  const View x = WholeView(root.inputs[0]);
  const Scalar dropped = Dropout(x, DeclareSeed(root, x), Threshold());
  root.steps = {{.name = "mask", .body = {MapOf(WholeView(root.outputs[0]), dropped)}}};
  return root;
}

// result = scale X b, or with X transposed. Either way X is a, which passes through registers.
Program SkinnyRoot(const Buffer& x, bool transposed, const Buffer& b, const Buffer& result,
                   bool dropout) {
  Program root{.name = "adapter_skinny", .inputs = {x, b}, .outputs = {result}};
  View a = WholeView(x, transposed);
  if (dropout) {
    Buffer& masked = root.scratch.emplace_back(x);
    masked.name = "D";
    const auto [token, feature] = CoordinateSymbols();
    const Scalar kept = IsKept(token, feature, DeclareSeed(root, WholeView(x)), Threshold());
    root.steps = {
        {.name = "mask", .body = {MapOf(WholeView(masked), Select(kept, WholeView(x), 0))}}};
    a.buffer = masked.name;
  }
  const View sums = WholeView(root.scratch.emplace_back(Buffer{"sums", {}, result.layout}));
  const Scalar scale = FromBits(Uint(Expr::Symbol("scale")));
  root.orders = {
      {"skinny", a.ranges[kRows].extent, a.ranges[kCols].extent, b.layout.Extent(kCols)}};
  root.steps.push_back({.name = "skinny", .body = {Matmul{sums, a, WholeView(b), "skinny"}}});
  root.steps.push_back({.name = "scaled", .body = {MapOf(WholeView(result), scale * sums)}});
  return root;
}

Program PartRoot(const Layer& layer, AdapterPart part, AdapterOptions options) {
  const Expr m = Expr::Symbol("m");
  const Expr k = Expr::Symbol("k");
  const Expr r = Expr::Symbol("r");
  if (part == AdapterPart::kUp) return UpRoot(layer.type, m, Expr::Symbol("n"), r, options.dropout);
  if (part == AdapterPart::kDropout) return DropoutRoot(layer.type, m, k);
  if (part >= AdapterPart::kDequantise)
    return DequantiseRoot(layer.type, m, /*twice=*/part == AdapterPart::kDequantiseTwice);
  const Buffer x = Matrix("X", m, k, layer.type);
  const ElementType adapters = options.float32 ? ElementType::kF32 : layer.type;
  const Buffer t = Matrix("T", m, r, adapters);
  const bool projects = part == AdapterPart::kProject;
  Buffer a = projects ? Matrix("A", k, r, adapters) : Matrix("G", k, r);
  if (!layer.transposed) a.layout = Layout::RowMajor(r, k).Transposed();
  return projects ? SkinnyRoot(x, /*transposed=*/false, a, t, options.dropout)
                  : SkinnyRoot(x, /*transposed=*/true, t, a, options.dropout);
}

}  // namespace

Problem AdapterProblem(const Layer& layer, AdapterPart part, AdapterOptions options) {
  Problem problem = MainProblem(layer);
  if (part == AdapterPart::kMain && !options.dropout) return problem;
  problem.families.clear();
  if (part == AdapterPart::kMain) {
    MaskLowRankTerm(problem.root);
  } else {
    problem.root = PartRoot(layer, part, options);
    problem.root.sizes = {"m", "n", "k", "r", "threshold", "scale"};
    problem.main_order = problem.root.orders.empty() ? "" : problem.root.orders[0].name;
    problem.free_orders = {problem.main_order};
  }
  problem.fixed_sizes.insert({{"threshold", 1}, {"scale", 1}});
  return problem;
}

}  // namespace lora::ir
