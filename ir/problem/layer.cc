#include "ir/problem/layer.h"

#include <set>

#include "absl/strings/str_format.h"
#include "ir/problem/problem.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

constexpr double kErrorRatio = 1.5;

Step Product(const std::string& name, const Buffer& out, const Buffer& a, const Buffer& b,
             float scale = 1) {
  return {.name = name,
          .body = {Matmul{.out = WholeView(out),
                          .a = WholeView(a),
                          .b = WholeView(b),
                          .order = name,
                          .scale = scale}}};
}

Step Sum(const std::string& name, const Buffer& out, const Buffer& a, const Buffer& b) {
  return {.name = name, .body = {Map{"add", WholeView(out), {WholeView(a), WholeView(b)}}}};
}

Program LayerRoot(const Layer& layer) {
  const Expr m = Expr::Symbol("m");
  const Expr n = Expr::Symbol("n");
  const Expr k = Expr::Symbol("k");
  const Expr r = Expr::Symbol("r");
  const auto buffer = [&](const char* name, const Layout& layout) {
    return Buffer{.name = name, .layout = layout, .type = layer.type};
  };
  const auto matrix = [&](const char* name, const Expr& rows, const Expr& cols) {
    return buffer(name, Layout::RowMajor(rows, cols));
  };
  const auto weights = [&](const char* name, const Expr& from, const Expr& to) {
    return layer.transposed ? matrix(name, from, to)
                            : buffer(name, Layout::RowMajor(to, from).Transposed());
  };
  const Buffer x = matrix("X", m, k);
  const Buffer d = matrix("D", m, k);
  const Buffer w = weights("W", k, n);
  const Buffer a = weights("A", k, r);
  const Buffer b = weights("B", r, n);
  const Buffer y = matrix("Y", m, n);
  const Buffer t = matrix("T", m, r);
  const Buffer xw = matrix("XW", m, n);
  const Buffer tb = matrix("TB", m, n);
  const Buffer sum = layer.bias ? matrix("S", m, n) : y;
  Program root = {.name = "layer",
                  .sizes = {"m", "n", "k", "r"},
                  .orders = {{"down", m, k, r}, {"main", m, k, n}, {"up", m, r, n}},
                  .inputs = {x, d, w, a, b},
                  .outputs = {y, t},
                  .scratch = {xw, tb},
                  .steps = {Product("main", xw, x, w), Product("down", t, d, a, layer.scale),
                            Product("up", tb, t, b), Sum("sum", sum, xw, tb)}};
  if (layer.bias) {
    root.inputs.push_back(buffer("bias", Layout::Strided({m, 0}, {n, 1})));
    root.scratch.push_back(sum);
    root.steps.push_back(Sum("biased", y, sum, root.inputs.back()));
  }
  return root;
}

// Such a kernel only streams long rows of D, in whole vectors. At higher ranks the library has the
// better tiles, and in fp32 the product is too small a part of the call.
bool RepaysAKernelForDown(const Layer& layer) {
  constexpr int kGreatestRank = 32;
  constexpr int kShortestRow = 256;
  const int vector = PerVector(layer.type);
  return IsNarrow(layer.type) && layer.rank <= kGreatestRank && layer.rank % vector == 0 &&
         layer.in_features >= kShortestRow && layer.in_features % vector == 0;
}

}  // namespace

Problem LayerProblem(const Layer& layer) {
  const Draw unit;
  const Draw by_depth{.variance_divisor = Expr::Symbol("k")};
  Family scaled{"scaled",
                {unit, unit, by_depth, by_depth, {.variance_divisor = Expr::Symbol("r")}}};
  if (layer.bias) scaled.draws.push_back(unit);
  const std::set<int64_t> tokens = {layer.least_tokens, layer.greatest_tokens};
  std::set<std::string> free_orders = {"main", "up"};
  if (RepaysAKernelForDown(layer)) free_orders.insert("down");
  return {
      .root = LayerRoot(layer),
      .main_order = "main",
      .families = {scaled},
      .fixed_sizes = {{"n", layer.out_features}, {"k", layer.in_features}, {"r", layer.rank}},
      .least_d = layer.least_tokens,
      .greatest_d = layer.greatest_tokens,
      .quoted_d = {tokens.begin(), tokens.end()},
      .error_ratio = kErrorRatio,
      .free_orders = free_orders,
      .layer = layer,
  };
}

std::string DtypeName(ElementType type) {
  if (type == ElementType::kBf16) return "bf16";
  return type == ElementType::kF16 ? "fp16" : "fp32";
}

std::string ToString(const Layer& layer) {
  return absl::StrFormat(
      "--in-features %d --out-features %d --tokens %d-%d --rank %d --scale %.9g%s --layout %s "
      "--dtype %s",
      layer.in_features, layer.out_features, layer.least_tokens, layer.greatest_tokens, layer.rank,
      layer.scale, layer.bias ? " --bias" : "", layer.transposed ? "transposed" : "linear",
      DtypeName(layer.type));
}

}  // namespace lora::ir
