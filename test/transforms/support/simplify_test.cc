#include "transforms/support/simplify.h"

#include <random>

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

const Extents kSmallExtents = {{"a", 4}, {"b", 8}, {"c", 3}, {"one", 1}};

std::string Simplified(const std::string& text) {
  return ir::ToString(Simplify(Must(ir::ParseExpr(text)), kSmallExtents));
}

TEST(Simplify, CollectsTerms) {
  EXPECT_EQ(Simplified("(a + 1) * 4 + n - a * 2 - 4"), "a * 2 + n");
  EXPECT_EQ(Simplified("start + (end - start)"), "end");
  EXPECT_EQ(Simplified("n * one + 3"), "3");
}

TEST(Simplify, TakesDigitsApartAndJoinsThem) {
  EXPECT_EQ(Simplified("(n * 8 + b) / 8"), "n");
  EXPECT_EQ(Simplified("(n * 8 + b) % 8"), "b");
  EXPECT_EQ(Simplified("(n * 4 + a) / 16"), "n / 4");
  EXPECT_EQ(Simplified("n / 2 / 4"), "n / 8");
  EXPECT_EQ(Simplified("n % 4 + n / 4 * 4"), "n");
}

TEST(Simplify, KeepsWhatMayCarryOrBeNegative) {
  EXPECT_EQ(Simplified("(b + 1) / 8"), "(b + 1) / 8");
  EXPECT_EQ(Simplified("(n * 8 - b) / 8"), "(n * 8 - b) / 8");
}

// Subtractions may go negative, as they do on the way to an index. Divisors are positive.
ir::Expr RandomExpr(int depth, std::mt19937& random) {
  using ir::Op;
  static constexpr const char* kNames[] = {"a", "b", "c", "one", "n"};
  static constexpr int kConstants[] = {1, 2, 3, 4, 6, 8, 16, 32};
  static constexpr Op kOps[] = {Op::kAdd, Op::kAdd, Op::kAdd, Op::kAdd, Op::kSub,
                                Op::kMul, Op::kMul, Op::kMul, Op::kDiv, Op::kDiv,
                                Op::kMod, Op::kMod, Op::kXor, Op::kMin, Op::kLess};
  const ir::Expr constant = kConstants[random() % std::size(kConstants)];
  if (depth == 0 || random() % 8 == 0) {
    return random() % 4 == 0 ? constant : ir::Expr::Symbol(kNames[random() % std::size(kNames)]);
  }
  const Op op = kOps[random() % std::size(kOps)];
  const bool by_constant =
      op == Op::kDiv || op == Op::kMod || (op == Op::kMul && random() % 4 != 0);
  const ir::Expr lhs = RandomExpr(depth - 1, random);
  return ir::Expr::Binary(op, lhs, by_constant ? constant : RandomExpr(depth - 1, random));
}

// Empty where `expr` divides a negative value, which the IR forbids.
std::optional<int64_t> ValueOf(const ir::Expr& expr, const ir::Sizes& values) {
  if (expr.op() == ir::Op::kSymbol) return values.at(expr.name());
  if (!expr.is_binary()) return expr.constant();
  const std::optional<int64_t> lhs = ValueOf(expr.lhs(), values);
  const std::optional<int64_t> rhs = ValueOf(expr.rhs(), values);
  const bool divides = expr.op() == ir::Op::kDiv || expr.op() == ir::Op::kMod;
  if (!lhs || !rhs || (divides && *lhs < 0)) return std::nullopt;
  return ir::Compute(expr.op(), *lhs, *rhs);
}

TEST(Simplify, KeepsTheValueOfRandomExpressionsEverywhere) {
  std::mt19937 random(1);
  int changed = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const ir::Expr expr = RandomExpr(4, random);
    const ir::Expr simple = Simplify(expr, kSmallExtents);
    changed += simple == expr ? 0 : 1;
    ir::Sizes values = {{"one", 0}};
    for (int point = 0; point < 4 * 8 * 3; ++point) {
      values["a"] = point % 4;
      values["b"] = point / 4 % 8;
      values["c"] = point / 32;
      values["n"] = static_cast<int64_t>(random() % 70);
      const std::optional<int64_t> expected = ValueOf(expr, values);
      if (!expected) continue;
      ASSERT_EQ(ValueOf(simple, values), expected)
          << ir::ToString(expr) << " became " << ir::ToString(simple) << " at "
          << testing::PrintToString(values);
    }
  }
  EXPECT_GT(changed, 1500);
}

}  // namespace
}  // namespace lora::transforms
