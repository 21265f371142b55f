// Orders, and the arithmetic that follows them.

#include "ir/numerics/arithmetic.h"

#include <cmath>
#include <limits>
#include <vector>

#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::MakeOrder;
using testing::ElementsAre;
using Values = std::vector<float>;

constexpr float kTf32Ulp = 0x1p-10f;  // At 1.
constexpr float kTieToDown = 1 + kTf32Ulp / 2;
constexpr float kTieToUp = 1 + kTf32Ulp * 3 / 2;

TEST(Order, RecordsChainsSeamsAndAlignment) {
  const Order order = MakeOrder(kFma, 48, {0, 24}, {0, 28});
  EXPECT_EQ(order.chains, 2);
  EXPECT_EQ(order.seams, 1);
  EXPECT_EQ(order.alignment, 4);
  EXPECT_THAT(std::vector(order.bounds, order.bounds + 5), ElementsAre(0, 0, 24, 28, 48));
}

TEST(Order, RefusesAChainTooMany) {
  Order order;
  for (int chain = 0; chain < kMaxChains; ++chain) EXPECT_TRUE(order.AddChain(chain, chain + 1));
  EXPECT_FALSE(order.AddChain(kMaxChains, kMaxChains + 1));
  EXPECT_EQ(order.chains, kMaxChains);
}

TEST(Arithmetic, RoundingsDifferOnTies) {
  for (const float sign : {1.0f, -1.0f}) {
    EXPECT_EQ(RoundToTf32(sign * kTieToDown, kTf32Even), sign);
    EXPECT_EQ(RoundToTf32(sign * kTieToUp, kTf32Even), sign * (1 + 2 * kTf32Ulp));
    EXPECT_EQ(RoundToTf32(sign * kTieToDown, kTf32Away), sign * (1 + kTf32Ulp));
    EXPECT_EQ(RoundToTf32(sign * kTieToUp, kTf32Truncate), sign * (1 + kTf32Ulp));
  }
  EXPECT_EQ(RoundToTf32(std::nextafter(kTieToDown, 2.0f), kTf32Even), 1 + kTf32Ulp);
  EXPECT_EQ(RoundToTf32(std::nextafter(kTieToDown, 0.0f), kTf32Away), 1);
}

TEST(Arithmetic, RoundingKeepsWhatIsNotFinite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(RoundToTf32(-kInfinity, kTf32Away), -kInfinity);
  EXPECT_TRUE(std::isnan(RoundToTf32(std::bit_cast<float>(0x7fffffff), kTf32Even)));
  EXPECT_TRUE(std::isnan(MmaStep(kHopperCores, Factor::kTf32, 0, Values{kInfinity}, Values{0})));
}

TEST(Arithmetic, AnFmaChainRoundsOnceForEachTerm) {
  const Values x = {1 + 0x1p-12f};
  EXPECT_EQ(ContinueChain(-1, x, x, kFma), 0x1p-11f + 0x1p-24f);
}

TEST(Arithmetic, ATensorCoreStepCutsOperandsAndItsSum) {
  EXPECT_EQ(MmaStep(kHopperCores, Factor::kTf32, 0, Values{kTieToUp}, Values{1}), 1 + kTf32Ulp);
  EXPECT_EQ(MmaStep(kHopperCores, Factor::kTf32, 0x1p24f, Values{3}, Values{1}), 0x1p24f + 2);
  EXPECT_EQ(ContinueChain(0, Values{kTieToUp}, Values{1}, kTf32Even), 1 + 2 * kTf32Ulp);
}

TEST(Arithmetic, AmpereAddsHalfAStepAtATimeAndKeepsABitLess) {
  const Values ones(8, 1);
  const Values in_both_halves = {1, 0, 0, 0, 1, 0, 0, 0};
  EXPECT_EQ(MmaStep(kHopperCores, Factor::kTf32, 0x1p24f, in_both_halves, ones), 0x1p24f + 2);
  EXPECT_EQ(MmaStep(kAmpereCores, Factor::kTf32, 0x1p24f, in_both_halves, ones), 0x1p24f);
  const Values halves(4, 0.5);
  EXPECT_EQ(MmaStep(kHopperCores, Factor::kTf32, 0x1p24f, halves, ones), 0x1p24f + 2);
  EXPECT_EQ(MmaStep(kAmpereCores, Factor::kTf32, 0x1p24f, halves, ones), 0x1p24f);
}

TEST(Arithmetic, AProductHasTheSumOfItsOperandsExponents) {
  // 1.5 * 1.5 counts as 2^0, so 2^-25 survives beside it. Beside 2 * 1.125 it does not.
  const auto left_of = [](float a, float b) {
    return MmaStep(kHopperCores, Factor::kTf32, 0x1p-25f, Values{a, -a}, Values{b, b});
  };
  EXPECT_EQ(left_of(1.5, 1.5), 0x1p-25f);
  EXPECT_EQ(left_of(2, 1.125), 0);
}

TEST(Arithmetic, ASubnormalHalfHasTheLeastNormalExponent) {
  const auto left_of = [](Factor factor) {
    return MmaStep(kHopperCores, factor, 0x1p-42f, Values{0x1p-24f, -0x1p-24f}, Values{1, 1});
  };
  EXPECT_EQ(left_of(Factor::kF16), 0);
  EXPECT_EQ(left_of(Factor::kBf16), 0x1p-42f);
}

TEST(Arithmetic, ChainsAreAddedLeftToRight) {
  const Values a = {0x1p24f, 1, 1};
  const Values ones = {1, 1, 1};
  EXPECT_EQ(Dot(a, ones, MakeOrder(kFma, 3, {0, 1})), 0x1p24f + 2);
  EXPECT_EQ(Dot(a, ones, MakeOrder(kFma, 3, {0, 1, 2})), 0x1p24f);
  EXPECT_EQ(Dot(a, ones, Order()), 0x1p24f);
}

TEST(Arithmetic, ASeamRegroupsTensorCoreSteps) {
  // The two ones count only if they fall into the same step.
  const Values a = {0x1p24f, 0, 0, 0, 0, 0, 0, 1, 1, 0};
  const Values ones(10, 1);
  EXPECT_EQ(Dot(a, ones, MakeOrder(kTf32Even, 10)), 0x1p24f);
  EXPECT_EQ(Dot(a, ones, MakeOrder(kTf32Even, 10, {0}, {2})), 0x1p24f + 2);
}

}  // namespace
}  // namespace lora::ir
