// Orders, the arithmetic that follows them, and the instructions that do it.

#include "ir/arithmetic.h"

#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "ir/instruction.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::MakeOrder;
using testing::ElementsAre;
using testing::HasSubstr;
using Values = std::vector<float>;

constexpr float kTf32Ulp = 0x1p-10f;  // At 1.
constexpr float kTieToDown = 1 + kTf32Ulp / 2;
constexpr float kTieToUp = 1 + kTf32Ulp * 3 / 2;

// The first operand, after the call.
Values Apply(const std::string& instruction, std::vector<Values> operands) {
  const std::vector<std::span<float>> spans(operands.begin(), operands.end());
  FindInstruction(instruction)->meaning(spans);
  return operands[0];
}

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
  EXPECT_TRUE(std::isnan(TensorCoreStep(0, Values{kInfinity}, Values{0})));
}

TEST(Arithmetic, AnFmaChainRoundsOnceForEachTerm) {
  const Values x = {1 + 0x1p-12f};
  EXPECT_EQ(ContinueChain(-1, x, x, kFma), 0x1p-11f + 0x1p-24f);
}

TEST(Arithmetic, ATensorCoreStepCutsOperandsAndItsSum) {
  EXPECT_EQ(TensorCoreStep(0, Values{kTieToUp}, Values{1}), 1 + kTf32Ulp);
  EXPECT_EQ(TensorCoreStep(0x1p24f, Values{3}, Values{1}), 0x1p24f + 2);
  EXPECT_EQ(ContinueChain(0, Values{kTieToUp}, Values{1}, kTf32Even), 1 + 2 * kTf32Ulp);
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

TEST(Instructions, EveryRowIsComplete) {
  for (const Instruction& row : Instructions()) {
    SCOPED_TRACE(row.name);
    EXPECT_EQ(FindInstruction(row.name), &row);
    const bool synchronises = row.effect == Effect::kCommit || row.effect == Effect::kWait ||
                              row.effect == Effect::kBarrier;
    EXPECT_EQ(row.meaning == nullptr, synchronises);
    for (size_t i = 0; i < row.operands.size(); ++i) {
      EXPECT_THAT(row.call, HasSubstr("$" + std::to_string(i)));
    }
  }
  EXPECT_EQ(FindInstruction("halt"), nullptr);
}

TEST(Instructions, ScalarRowsMeanTheirNames) {
  constexpr float kX = 1 + 0x1p-12f;
  EXPECT_THAT(Apply("zero", {{9}}), ElementsAre(0));
  EXPECT_THAT(Apply("copy", {{9}, {2}}), ElementsAre(2));
  EXPECT_THAT(Apply("add", {{9}, {2}, {3}}), ElementsAre(5));
  EXPECT_THAT(Apply("fma", {{-1}, {kX}, {kX}}), ElementsAre(0x1p-11f + 0x1p-24f));
  EXPECT_THAT(Apply("round.even", {{9}, {kTieToDown}}), ElementsAre(1));
  EXPECT_THAT(Apply("round.away", {{9}, {kTieToDown}}), ElementsAre(1 + kTf32Ulp));
}

TEST(Instructions, MovesCopyTheirWidth) {
  for (const Values& from : {Values{1}, Values{1, 2}, Values{1, 2, 3, 4}}) {
    for (const std::string verb : {"load.", "store.", "cp.async."}) {
      const std::string name = verb + std::to_string(from.size());
      EXPECT_EQ(FindInstruction(name)->operands[0].count, std::ssize(from)) << name;
      EXPECT_EQ(FindInstruction(name)->operands[1].count, std::ssize(from)) << name;
      EXPECT_EQ(Apply(name, {Values(from.size()), from, {}}), from) << name;
    }
  }
}

constexpr char kMma[] = "mma.m16n8k8.tf32";

// Where the row's layout puts an element, among the values of one operand.
int64_t Place(int operand, int row, int col) {
  const OperandSpec& spec = FindInstruction(kMma)->operands[operand];
  const Layout& layout = spec.fragment.value();
  return (layout.Locate({row, col}, Axis::kLane) * spec.count + layout.Locate({row, col}))
      .constant()
      .value();
}

// The PTX manual's "Matrix Fragments for mma.m16n8k8", for .tf32.
TEST(Instructions, MmaFragmentsFollowThePtxManual) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int group = lane >> 2;
    const int member = lane % 4;
    for (int i = 0; i < 4; ++i) {
      EXPECT_EQ(Place(0, i < 2 ? group : group + 8, member * 2 + (i & 1)), lane * 4 + i);
      EXPECT_EQ(Place(1, i == 0 || i == 2 ? group : group + 8, i < 2 ? member : member + 4),
                lane * 4 + i);
    }
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(Place(2, i == 0 ? member : member + 4, group), lane * 2 + i);
    }
  }
}

TEST(Instructions, MmaMultipliesItsFragments) {
  std::mt19937 random(1);
  std::vector<Values> operands = {Values(16 * 8), Values(16 * 8), Values(8 * 8)};
  for (Values& values : operands) {
    for (float& value : values) value = static_cast<float>(random() % 100);
  }
  const Values result = Apply(kMma, operands);
  for (int row = 0; row < 16; ++row) {
    for (int col = 0; col < 8; ++col) {
      float sum = operands[0][Place(0, row, col)];
      for (int k = 0; k < 8; ++k) {
        sum += operands[1][Place(1, row, k)] * operands[2][Place(2, k, col)];
      }
      EXPECT_EQ(result[Place(0, row, col)], sum);
    }
  }
}

}  // namespace
}  // namespace lora::ir
