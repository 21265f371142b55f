#include "ir/problem/file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_replace.h"
#include "ir/problem/layer.h"
#include "test/support/status.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::Must;

constexpr char kBiased[] = R"(program biased v1 (m, n, k)
order main(m, k, n)
input X[m, k]
input W[k, n]
input bias[m:0, n:1]
output Y[m, n]
scratch XW[m, n]
step main {
  matmul XW = X, W order main
}
step sum {
  map Y = XW + bias
}
problem {
  sizes m = d, n = 512, k = 256
  d from 100 to 4096 quoted 100, 2048
  gemm main
  inputs unit: X normal, W normal / sqrt(k), bias uniform / sqrt(4)
  accept allclose rtol 0.30000000000000004 atol 1e-05
}
)";

TEST(ProblemFile, StatesEachField) {
  const Problem problem = Must(ParseProblem(kBiased, "f"));
  EXPECT_EQ(problem.SizesAt(7), (Sizes{{"m", 7}, {"n", 512}, {"k", 256}}));
  EXPECT_EQ(problem.least_d, 100);
  EXPECT_EQ(problem.greatest_d, 4096);
  EXPECT_THAT(problem.quoted_d, testing::ElementsAre(100, 2048));
  EXPECT_EQ(problem.main_order, "main");
  EXPECT_EQ(problem.families.at(0).draws.at(1).variance_divisor, Expr::Symbol("k"));
  EXPECT_EQ(problem.families.at(0).draws.at(2).distribution, Distribution::kUniform);
  EXPECT_EQ(problem.rtol, 0.1 + 0.2);
  EXPECT_EQ(problem.atol, 1e-5);
  EXPECT_EQ(ToString(problem), kBiased);
}

TEST(ProblemFile, TheBuiltInProblemsRoundTrip) {
  const Layer narrow{.in_features = 512, .scale = 0.3, .bias = true, .type = ElementType::kBf16};
  for (const Problem& problem :
       {LoraProblem(), LayerProblem(narrow), LayerProblem({.transposed = true})}) {
    const Problem read = Must(ParseProblem(ToString(problem), "f"));
    EXPECT_EQ(read.root, problem.root);
    EXPECT_EQ(read.free_orders, problem.free_orders);
    EXPECT_EQ(ToString(read), ToString(problem));
  }
}

TEST(ProblemFile, AByteOrderMarkCrlfAndCommentsMeanNothing) {
  const std::string text =
      "\xEF\xBB\xBF// Größe\r\n" + absl::StrReplaceAll(kBiased, {{"\n", " // Note.\r\n\r\n"}});
  EXPECT_EQ(ToString(Must(ParseProblem(text, "f"))), kBiased);
  EXPECT_EQ(ToString(Must(ParseProblem(absl::StrReplaceAll(kBiased, {{"\n", "\r\n"}}), "f"))),
            kBiased);
}

TEST(ProblemFile, AnErrorNamesItsLine) {
  struct Mistake {
    const char* right;
    const char* wrong;
    const char* message;
  };
  const Mistake mistakes[] = {
      {"v1", "v2", "f:1:16: expected the format version `v1`"},
      {"(m, n, k)", "(m, n, k, lane)", "f:1:1: the emitted code needs the name `lane`"},
      {"(m, n, k)", "(m, n, k, partial)", "f:1:1: the emitted code needs the name `partial`"},
      {"(m, n, k)", "(m, n, k, loaded1)", "f:1:1: the emitted code needs the name `loaded1`"},
      {"(m, n, k)", "(m, n, k, fetched1_bf16)",
       "f:1:1: the emitted code needs the name `fetched1_"},
      {"(m, n, k)", "(m, n, k, div_full)", "f:1:1: the emitted code needs the name `div_full`"},
      {"input X[m, k]", "assume m < 9", "f:3:1: a root assumes nothing"},
      {"input X[m, k]", "input main[m, k]", "f:3:1: `main` is declared twice"},
      {"input X[m, k]", "input X[m, 2 * k]", "f:3:1: buffer X: an extent is a size or a number"},
      {"W[k, n]", "W[k:2, n:1]", "f:4:1: buffer W: the layout is not"},
      {"W[k, n]", "W[k, n] bf16", "f:4:1: buffer W: all buffers must have one type"},
      {"Y[m, n]", "Y[m:1, n:m]", "f:6:1: buffer Y: only an input may be column-major"},
      {"scratch", "output Z[m, n]\nscratch", "f:7:1: no step writes Z"},
      {"XW + bias", "XW + XW", "f:5:1: no step reads bias"},
      {"main(m, k, n)", "main(m, n, k)", "f:8:1: step main: this GEMM needs `order main(m, k, n)`"},
      {"W[k, n]", "W[n, k]", "f:8:1: step main: the shapes of"},
      {"W[k, n]", "W[k:0, n:1]", "f:8:1: step main: a GEMM cannot read a broadcast vector"},
      {"step main", "library main", "f:8:1: step main: a root has only plain `step`s"},
      {"XW + bias", "Y + bias", "f:11:1: step sum: no earlier step writes Y"},
      {"map Y", "map XW", "f:11:1: step sum: XW is written twice"},
      {"XW + bias", "bias + bias", "f:11:1: step sum: a map must read a matrix"},
      {"XW + bias", "XW[1 +: m, 0 +: n] + bias", "f:11:1: step sum: the library takes only whole"},
      {"XW + bias", "XW + bais", "no buffer is named bais"},
      {"Y[m, n]", "Y[m:0, n:0]", "buffer Y: only an input may be a scalar"},
      {"Y[m, n]", "Y[m:1, n:0]", "f:11:1: step sum: only a reduction writes a vector"},
      {"+ bias", "+ sqrt.approx(bias)", "f:11:1: step sum: the library has no `sqrt.approx`"},
      {"+ bias", "+ from_bits(bits(bias))",
       "f:11:1: step sum: the library has no operations on words"},
      {"+ bias", "+ float(main.chains)", "f:11:1: step sum: the library's only integers are sizes"},
      {"problem {", "", "f:15:3: expected a step, or the `problem` block, found `sizes`"},
      {"m = d", "m = 64", "f:15:3: one size must be d"},
      {"n = 512, ", "", "f:15:16: expected `n`, found `k`"},
      {"n = 512", "n = 0", "f:15:20: expected a number from 1 to 1048576"},
      {"n = 512", "n = 1000000", "f:16:3: Y would have over 2^30 elements"},
      {"100, 2048", "99", "f:16:29: expected a number from 100 to 4096"},
      {"gemm main", "gemm sum", "f:17:8: expected the order of a GEMM (main), found `sum`"},
      {"X normal", "X gaussian", "f:18:18: expected `normal` or `uniform`"},
      {", bias uniform / sqrt(4)", "", "f:18:44: expected `,`, found the end of the line"},
      {"  accept", "  inputs unit: X normal, W normal, bias normal\n  accept",
       "f:19:3: two distributions are named unit"},
      {"1e-05", "-1", "expected a number from 0 to 1"},
      {"W[k, n]", "W[k:1, n:k]", "f:19:3: `allclose` takes no column-major input"},
      {"order main(", "batch k\norder main(", "f:20:3: `allclose` takes no batch"},
      {"order main(", "batch X\norder main(", "the batch, `X`, is not a size"},
      {"allclose", "close", "f:19:10: expected `allclose` or `error`"},
      {"1e-05\n}", "1e-05\n}\n}", "f:21:1: expected the end of the file"},
  };
  for (const auto& [right, wrong, message] : mistakes) {
    EXPECT_THAT(ParseProblem(absl::StrReplaceAll(kBiased, {{right, wrong}}), "f"),
                FailsWith(message));
  }
}

TEST(ProblemFile, IsRefusedIfCutShortOrTooLong) {
  const std::string text = kBiased;
  for (size_t length = 0; length + 1 < text.size(); ++length) {
    EXPECT_THAT(ParseProblem(text.substr(0, length), "f"), FailsWith("f:"));
  }
  EXPECT_THAT(ParseProblem(text + std::string(kMaxProblemBytes, '\n'), "f"),
              FailsWith("the limit is 65536"));
  EXPECT_THAT(ParseProblem(std::string("\xFF\xFEp\0", 4), "f"), FailsWith("not text in UTF-8"));
}

}  // namespace
}  // namespace lora::ir
