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

// An element-wise row's result.
float Call(const std::string& instruction, const Values& arguments) {
  std::vector<Values> operands = {{9}};
  for (const float argument : arguments) operands.push_back({argument});
  EXPECT_EQ(operands.size(), FindInstruction(instruction)->operands.size()) << instruction;
  return Apply(instruction, operands)[0];
}

Values Halves(float word) { return {UnpackHalf(word, 0), UnpackHalf(word, 1)}; }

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

TEST(Instructions, ScalarRowsMeanTheirNames) {
  constexpr float kX = 1 + 0x1p-12f;
  EXPECT_THAT(Apply("zero", {{9}}), ElementsAre(0));
  EXPECT_THAT(Apply("copy", {{9}, {2}}), ElementsAre(2));
  EXPECT_THAT(Apply("add", {{9}, {2}, {3}}), ElementsAre(5));
  EXPECT_THAT(Apply("fma", {{-1}, {kX}, {kX}}), ElementsAre(0x1p-11f + 0x1p-24f));
  EXPECT_THAT(Apply("round.even", {{9}, {1 + 0x1p-11f}}), ElementsAre(1));
  EXPECT_THAT(Apply("round.away", {{9}, {1 + 0x1p-11f}}), ElementsAre(1 + 0x1p-10f));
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
  EXPECT_EQ(Call("max.magnitude", {2, -3}), 3);
  EXPECT_THAT(Call("max.magnitude", {NAN, INFINITY}), IsNan());
  EXPECT_THAT(Apply("atomic.max", {{2}, {1}}), ElementsAre(2));
  EXPECT_THAT(Apply("atomic.max", {{2}, {3}}), ElementsAre(3));
  EXPECT_THAT(Apply("atomic.max", {{INFINITY}, {NAN}}), ElementsAre(IsNan()));
}

TEST(Instructions, PairsAreRoundedAsTheReferenceDoesAndScaledToTheTopOfFp16) {
  const Values ties = {1 + 0x1p-11f, -1 - 0x3p-11f, 1.5};
  EXPECT_THAT(Halves(Call("pack.f16.even", ties)), ElementsAre(16384, -16416));
  EXPECT_THAT(Halves(Call("pack.f16.away", ties)), ElementsAre(16400, -16416));
  EXPECT_THAT(Halves(Call("pack.f16.truncate", ties)), ElementsAre(16384, -16400));
  // Rounding may carry the greatest value up to the next power of two.
  constexpr float kNearlyTwo = 2 - 0x1p-23f;
  EXPECT_THAT(Halves(Call("pack.f16.even", {kNearlyTwo, 0, kNearlyTwo})), ElementsAre(32768, 0));
  EXPECT_THAT(Halves(Call("pack.f16.even", {0, 0, 0})), ElementsAre(0, 0));
}

TEST(Instructions, HighAndLowHalvesAddUpToTheScaledValue) {
  const Values pair = {1 + 0x1p-20f, -1 + 0x1p-13f, 1.5};
  EXPECT_THAT(Halves(Call("pack.f16x3.high", pair)), ElementsAre(16384, -16384));
  EXPECT_THAT(Halves(Call("pack.f16x3.low", pair)), ElementsAre(0x1p-6f, 2));
  EXPECT_EQ(Call("unscale.f16", {16384 * 16384, 1.5, 0x1.fp-20f}), 0x1p-20f);
}

TEST(Instructions, DigitsSpanTheGreatestMagnitude) {
  // A line of 32 terms that all equal `value`.
  const auto line = [](float value) {
    Values words;
    for (const char* pack : {"pack.i8x6.0", "pack.i8x6.1", "pack.i8x6.2"}) {
      words.insert(words.end(), 8, Call(pack, {value, value, value, value, std::abs(value)}));
    }
    return words;
  };
  EXPECT_EQ(UnpackByte(line(4)[16], 3), 127);
  EXPECT_EQ(UnpackByte(line(-8)[16], 0), -127);
  EXPECT_EQ(line(0), Values(24));

  float sum = 0;
  float energy = 0;
  FindInstruction("mma.i8x6.k32")->step(line(4), line(-8), sum, energy);
  EXPECT_FLOAT_EQ(Call("unscale.i8", {sum, 4, 8}), 32 * 4 * -8);
}

TEST(Instructions, AnEnergyBecomesTheRootMeanSquareOfItsSums) {
  EXPECT_EQ(Call("rms", {128 * 9, 32, 4096}), 3);
}

// In roundings of 2^-24, for one chain of 4096 terms, and lines with norms of 16.
float ErrorOf(float rms, float term, float row = 1, float column = 1, bool truncates = false) {
  const Values operands = {
      rms, term, 1, Profile(16, row), Profile(16, column), 4096, 1, truncates ? 1.0f : 0.0f, 0};
  return Call("error", operands) * 0x1p24f;
}

TEST(Instructions, TheErrorsOfNoiseGrowWithTheRootOfTheDepth) {
  EXPECT_NEAR(ErrorOf(20, 0), 3 * 64 * 20.1, 3);
  EXPECT_GT(ErrorOf(20, 8), ErrorOf(20, 0));
  EXPECT_NEAR(ErrorOf(20, 0, 1, 1, /*truncates=*/true) / ErrorOf(20, 0), 1 + 4096 / 12.0 / 192,
              0.01);
}

TEST(Instructions, TheBetterOfARowAndAColumnDecides) {
  EXPECT_NEAR(ErrorOf(4, 1, kNotNoise, 1), ErrorOf(4, 1), 1);
  EXPECT_NEAR(ErrorOf(4, 1, 1, kNotNoise), ErrorOf(4, 1), 1);
  EXPECT_NEAR(ErrorOf(4, 1, 8, 2), 2 * ErrorOf(4, 1), 1);
}

TEST(Instructions, EveryRoundingCountsUnlessALineIsNoiseAndTheSumWanders) {
  EXPECT_GT(ErrorOf(4, 1, kNotNoise, kNotNoise), 4096 * 5 + 256 * 256);
  // Noise would seldom get beyond 5 deviations, of 4 each, and two terms.
  EXPECT_LT(ErrorOf(21, 1), 4096 * 2);
  EXPECT_GT(ErrorOf(23, 1), 4096 * 23);
}

float Judged(float y, float error) { return Call("judge", {y, error, 1e5, 1e5}); }

TEST(Instructions, AnOutputWhoseErrorExceedsItsToleranceBecomesNan) {
  EXPECT_EQ(Judged(0, 0.9e-4), 0);
  EXPECT_THAT(Judged(0, 1.1e-4), IsNan());
  EXPECT_EQ(Judged(-1, 1.9e-4), -1);
  EXPECT_THAT(Judged(-1, 2.1e-4), IsNan());
}

TEST(Instructions, NanIsAlwaysInDoubt) {
  EXPECT_THAT(Judged(NAN, 0), IsNan());
  EXPECT_THAT(Judged(0, ErrorOf(NAN, 0)), IsNan());
  EXPECT_THAT(Judged(0, ErrorOf(0, NAN)), IsNan());
}

TEST(Instructions, AnAuditFailsTermsThatAreLessLikeNoiseThanBothTheirLines) {
  const auto audited = [](float terms, float row, float column) {
    return Call("audit", {7, Profile(1, terms), Profile(1, row), Profile(1, column)});
  };
  EXPECT_EQ(audited(1.5, 1, 1), 7);
  EXPECT_EQ(audited(kNotNoise, kNotNoise, kNotNoise), 7);
  EXPECT_EQ(audited(kNotNoise, kNotNoise, 1), INFINITY);
  EXPECT_EQ(audited(8, 1, 16), INFINITY);
}

}  // namespace
}  // namespace lora::ir
