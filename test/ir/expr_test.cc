// Expressions, and the cases that give them values.

#include "ir/expr.h"

#include "ir/case.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::IsOk;
using test::MakeOrder;
using test::Must;
using testing::ElementsAre;

Expr Read(const char* text) { return Must(ParseExpr(text)); }

TEST(Expr, EqualityIsStructural) {
  EXPECT_EQ(Read("a + b * 2"), Expr::Symbol("a") + Expr::Symbol("b") * 2);
  EXPECT_NE(Read("a + b"), Read("b + a"));
  EXPECT_NE(Read("1 + 1"), Expr(2));
  EXPECT_NE(Read("a.bounds[0]"), Read("b.bounds[0]"));
}

TEST(Expr, OperatorsFoldConstantsAndIdentities) {
  const Expr x = Expr::Symbol("x");
  EXPECT_EQ(CeilDiv(17, 8), Expr(3));
  for (const Expr& same : {x + 0, 0 + x, x - 0, x * 1, 1 * x, x / 1, Xor(x, 0), And(1, x)}) {
    EXPECT_EQ(same, x);
  }
  for (const Expr& zero : {x * 0, 0 * x, x % 1, And(x, 0)}) EXPECT_EQ(zero, Expr(0));
  EXPECT_EQ(0 - x, Read("0 - x"));
  EXPECT_EQ(Expr(1) / 0, Read("1 / 0"));
}

TEST(Expr, PrintsOnlyTheParenthesesThatCNeedsOrWarnsAbout) {
  for (const char* text : {"a - (b - c)", "a - b - c", "a * (b / c)", "(a + b) % 4", "a - -1",
                           "(a + 1) ^ (b * 2)", "(a ^ b) + 1", "a < b && c == min(d, 2)"}) {
    EXPECT_EQ(ToString(Read(text)), text);
  }
  EXPECT_EQ(ToString(Read("((a * b)) + (c)")), "a * b + c");
}

TEST(Expr, SubstitutesAndFolds) {
  EXPECT_EQ(Substitute(Read("o.bounds[i * 2] + i * n"), "i", 1), Read("o.bounds[2] + n"));
  EXPECT_EQ(Substitute(Read("i * 2"), "i", Read("i + 1")), Read("(i + 1) * 2"));
}

TEST(Expr, ListsItsNames) {
  EXPECT_THAT(Names(Read("o.bounds[i] + i * n + 3")), ElementsAre("i", "n", "o.bounds"));
}

TEST(Case, EvaluatesEveryOperatorAndField) {
  const Case values{{{"n", 7}}, {{"o", MakeOrder(kTf32Away, 24, {0, 12}, {4})}}};
  const std::pair<const char*, int64_t> cases[] = {
      {"n + i * 2 - 1", 12}, {"n / 2", 3},       {"n % 4", 3},        {"n ^ 5", 2},
      {"min(n, i)", 3},      {"n < 7", 0},       {"n <= 7", 1},       {"n == 7 && i", 1},
      {"n && 0", 0},         {"o.chains", 2},    {"o.seams", 1},      {"o.arithmetic", 3},
      {"o.alignment", 4},    {"o.bounds[1]", 4}, {"o.bounds[i]", 12}, {"o.bounds[4]", 24},
  };
  for (const auto& [text, value] : cases) {
    EXPECT_EQ(Must(Evaluate(Read(text), values, {{"i", 3}})), value) << text;
  }
}

TEST(Case, SaysWhyThereIsNoValue) {
  const Case values{{}, {{"o", MakeOrder(kFma, 8)}}};
  EXPECT_THAT(Evaluate(Read("n"), values), FailsWith("`n` has no value"));
  EXPECT_THAT(Evaluate(Read("p.chains"), values), FailsWith("`p.chains` has no value"));
  EXPECT_THAT(Evaluate(Read("o.chains[0]"), values), FailsWith("not a table"));
  EXPECT_THAT(Evaluate(Read("o.bounds[3]"), values), FailsWith("no entry 3"));
  EXPECT_THAT(Evaluate(Read("1 % o.seams"), values), FailsWith("divides by zero"));
}

TEST(Case, ChecksAssumptionsOnOneChain) {
  Program program = Must(Parse(test::kPlainGemm));
  const Case values = Must(OneChainCase(program, {{"m", 1}, {"n", 2}, {"k", 6}}, kFma));
  program.assumptions = {Read("main.chains == 1"), Read("main.bounds[2] == k")};
  EXPECT_THAT(CheckAssumptions(program, values), IsOk());
  program.assumptions.push_back(Read("k % 4 == 0"));
  EXPECT_THAT(CheckAssumptions(program, values), FailsWith("`k % 4 == 0` does not hold"));
  EXPECT_THAT(OneChainCase(program, {}, kFma), FailsWith("`k` has no value"));
}

}  // namespace
}  // namespace lora::ir
