#include "ir/problem/layer.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "ir/problem/file.h"
#include "ir/text/keywords.h"

namespace lora::ir {
namespace {

// `$bias` starts the rest of a line that only a layer with a bias has.
constexpr char kLayer[] = R"(program layer v1 (m, n, k, r)
order down(m, k, r)
order main(m, k, n)
order up(m, r, n)
input X[m, k] $type
input D[m, k] $type
input W$kn $type
input A$kr $type
input B$rn $type
$bias input bias[m:0, n:1] $type
output Y[m, n] $type
output T[m, r] $type
scratch XW[m, n] $type
scratch TB[m, n] $type
$bias scratch S[m, n] $type
step main {
  matmul XW = X, W order main
}
step down {
  matmul T = D, A order down times $scale
}
step up {
  matmul TB = T, B order up
}
step sum {
  map $sum = XW + TB
}
$bias step biased {
$bias   map Y = S + bias
$bias }
problem {
  sizes m = d, n = $out, k = $in, r = $rank
  d from $least to $most quoted $least, $most
  gemm main
  inputs scaled: X normal, D normal, W normal / sqrt(k), A normal / sqrt(k), B normal / sqrt(r) $bias, bias normal
  accept error 1.5 free $free
}
)";

// Such a kernel only streams long rows of D, in whole vectors. At higher ranks the library has the
// better tiles, and in fp32 the GEMM is too small a part of the call.
bool RepaysAKernelForDown(const Layer& layer) {
  constexpr int kGreatestRank = 32;
  constexpr int kShortestRow = 256;
  const int vector = PerVector(layer.type);
  return Is16Bit(layer.type) && layer.rank <= kGreatestRank && layer.rank % vector == 0 &&
         layer.in_features >= kShortestRow && layer.in_features % vector == 0;
}

}  // namespace

Problem LayerProblem(const Layer& layer) {
  const std::string scale = absl::StrFormat("%.9g", layer.scale);
  const std::string text = absl::StrReplaceAll(
      kLayer, {{"$type", std::string(Keyword(layer.type))},
               {"$kn", layer.transposed ? "[k, n]" : "[k:1, n:k]"},
               {"$kr", layer.transposed ? "[k, r]" : "[k:1, r:k]"},
               {"$rn", layer.transposed ? "[r, n]" : "[r:1, n:r]"},
               {"$bias", layer.bias ? "" : "//"},
               {"$sum", layer.bias ? "S" : "Y"},
               {"$scale", scale},
               {"$in", absl::StrCat(layer.in_features)},
               {"$out", absl::StrCat(layer.out_features)},
               {"$rank", absl::StrCat(layer.rank)},
               {"$least", absl::StrCat(layer.least_tokens)},
               {"$most", absl::StrCat(layer.greatest_tokens)},
               {"$free", RepaysAKernelForDown(layer) ? "down, main, up" : "main, up"}});
  return ParseProblem(text, "layer").value();
}

std::string DtypeName(ElementType type) {
  if (type == ElementType::kBf16) return "bf16";
  return type == ElementType::kF16 ? "fp16" : "fp32";
}

}  // namespace lora::ir
