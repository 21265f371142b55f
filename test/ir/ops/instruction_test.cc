// What the rows of the instruction table mean.

#include "ir/ops/instruction.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <string>
#include <vector>

namespace lora::ir {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using Values = std::vector<float>;

// The first operand, after the call.
Values Apply(const std::string& instruction, std::vector<Values> operands) {
  const std::vector<std::span<float>> spans(operands.begin(), operands.end());
  FindInstruction(instruction)->meaning({{spans}});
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
      const std::string name = verb + "b" + std::to_string(32 * from.size());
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

TEST(Instructions, EachMmaMultipliesItsFragments) {
  std::mt19937 random(1);
  for (const Factor factor : {Factor::kTf32, Factor::kF16, Factor::kBf16, Factor::kS8}) {
    const std::string& name = MmaSync(factor).name;
    const int depth = kMmaWords * PerWord(factor);
    std::vector<Values> operands = {Values(16 * 8), Values(16 * depth), Values(depth * 8)};
    for (Values& values : operands) {
      for (float& value : values) value = static_cast<float>(random() % 100) - 50;
    }
    const auto held = [&](float sum) {
      return factor == Factor::kS8 ? std::bit_cast<float>(static_cast<int>(sum)) : sum;
    };
    std::vector<Values> given = operands;
    std::ranges::transform(given[0], given[0].begin(), held);
    const Values result = Apply(name, given);
    for (int row = 0; row < 16; ++row) {
      for (int col = 0; col < 8; ++col) {
        float sum = operands[0][Place(0, row, col, name)];
        for (int k = 0; k < depth; ++k) {
          sum += operands[1][Place(1, row, k, name)] * operands[2][Place(2, k, col, name)];
        }
        ASSERT_EQ(std::bit_cast<int>(result[Place(0, row, col, name)]),
                  std::bit_cast<int>(held(sum)))
            << name;
      }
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
