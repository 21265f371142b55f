// What the rows of the instruction table mean.

#include "ir/ops/instruction.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "ir/numerics/words.h"

namespace lora::ir {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using Values = std::vector<float>;

// The first operand, after the call.
Values Apply(const std::string& instruction, std::vector<Values> operands) {
  const std::vector<std::span<float>> spans(operands.begin(), operands.end());
  FindInstruction(instruction)->meaning(spans);
  return operands[0];
}

TEST(Instructions, EveryRowIsComplete) {
  for (const Instruction& row : Instructions()) {
    SCOPED_TRACE(row.name);
    EXPECT_EQ(FindInstruction(row.name), &row);
    const bool synchronises = row.effect == Effect::kCommit || row.effect == Effect::kWait ||
                              row.effect > Effect::kBarrier ||
                              (row.effect == Effect::kBarrier && row.operands.empty());
    EXPECT_EQ(row.meaning == nullptr, synchronises);
    for (size_t i = 0; i < row.operands.size(); ++i) {
      EXPECT_THAT(row.call, HasSubstr("$" + std::to_string(i)));
    }
  }
  EXPECT_EQ(FindInstruction("halt"), nullptr);
}

TEST(Instructions, AnFmaRoundsOnce) {
  constexpr float kX = 1 + 0x1p-12f;
  EXPECT_THAT(Apply("fma", {{-1}, {kX}, {kX}}), ElementsAre(0x1p-11f + 0x1p-24f));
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
int64_t Place(int operand, int row, int col, const std::string& name = kMma) {
  const OperandSpec& spec = FindInstruction(name)->operands[operand];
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

TEST(Instructions, PackedProductsTakeTheirStepOnEachRowAndColumn) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (const Instruction& product : Instructions()) {
    if (product.step == nullptr || product.threads != kWarpSize) continue;
    const std::string& name = product.name;
    std::vector<Values> before;
    for (const OperandSpec& spec : product.operands) {
      for (float& word : before.emplace_back(spec.count * kWarpSize)) {
        word = PackHalves(normal(random), normal(random));
      }
    }
    std::vector<Values> after = before;
    product.meaning(std::vector<std::span<float>>(after.begin(), after.end()));
    for (int element = 0; element < 16 * 8; ++element) {
      const int row = element / 8;
      const int col = element % 8;
      Values a;
      Values b;
      for (int k = 0; k < std::ssize(before[2]) / 8; ++k) {
        a.push_back(before[1][Place(1, row, k, name)]);
        b.push_back(before[2][Place(2, k, col, name)]);
      }
      float sum = before[0][Place(0, row, col, name)];
      float energy = before[3][Place(3, row, col, name)];
      product.step(a, b, sum, energy);
      ASSERT_EQ(after[0][Place(0, row, col, name)], sum) << name;
      ASSERT_EQ(after[3][Place(3, row, col, name)], energy) << name;
      ASSERT_EQ(energy, std::fma(sum, sum, before[3][Place(3, row, col, name)])) << name;
    }
  }
}

TEST(Instructions, MaximaCompareMagnitudesAndKeepNan) {
  EXPECT_THAT(Apply("atomic.max", {{2}, {1}}), ElementsAre(2));
  EXPECT_THAT(Apply("atomic.max", {{2}, {3}}), ElementsAre(3));
  EXPECT_THAT(Apply("atomic.max", {{INFINITY}, {NAN}}), ElementsAre(IsNan()));
}

}  // namespace
}  // namespace lora::ir
