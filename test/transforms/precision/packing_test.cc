#include "transforms/precision/packing.h"

#include <cmath>
#include <vector>

#include "ir/numerics/words.h"
#include "test/transforms/fixture.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

std::vector<float> HalvesOf(const ir::Scalar& first, const ir::Scalar& second, float greatest) {
  const float word = ValueOf(PackHalves(first, second, greatest));
  return {ir::Unpack(ir::Factor::kF16, word, 0), ir::Unpack(ir::Factor::kF16, word, 1)};
}

float DigitsOf(float value, int digit, float greatest) {
  return ValueOf(PackDigits({value, value, value, value}, digit, greatest));
}

TEST(Packing, OnlyTinyMagnitudesAreFloored) {
  EXPECT_EQ(ValueOf(Floored(0)), 0x1p-60f);
  EXPECT_EQ(ValueOf(Floored(0x1p-59f)), 0x1p-59f);
  EXPECT_THAT(ValueOf(Floored(NAN)), testing::IsNan());
}

TEST(Packing, PairsAreRoundedAsTheReferenceDoesAndScaledToTheTopOfFp16) {
  const auto ties = [](ir::Arithmetic rounding) {
    return HalvesOf(Rounded(1 + 0x1p-11f, rounding), Rounded(-1 - 0x3p-11f, rounding), 1.5);
  };
  EXPECT_THAT(ties(ir::kTf32Even), ElementsAre(16384, -16416));
  EXPECT_THAT(ties(ir::kTf32Away), ElementsAre(16400, -16416));
  EXPECT_THAT(ties(ir::kTf32Truncate), ElementsAre(16384, -16400));
  // Rounding may carry the greatest value up to the next power of two.
  constexpr float kNearlyTwo = 2 - 0x1p-23f;
  EXPECT_THAT(HalvesOf(Rounded(kNearlyTwo, ir::kTf32Even), 0, kNearlyTwo), ElementsAre(32768, 0));
  EXPECT_THAT(HalvesOf(0, 0, 0), ElementsAre(0, 0));
  EXPECT_EQ(ValueOf(UnscaleHalves(16384 * 16384, 1.5f, 0x1.fp-20f)), 0x1p-20f);
}

TEST(Packing, DigitsAreSignedBytesThatAddUpToTheirValue) {
  constexpr int kGreatest = 127 * 65536;
  for (const int magnitude : {0, 1, 127, 128, 129, 32639, 32640, 32768, 32897, kGreatest}) {
    for (const int value : {magnitude, -magnitude}) {
      const auto digit = [&](int i) {
        return ir::Unpack(ir::Factor::kS8, DigitsOf(value, i, kGreatest), i);
      };
      EXPECT_EQ(digit(0) + 256 * digit(1) + 65536 * digit(2), value);
    }
  }
  EXPECT_EQ(ValueOf(PackDigits({1, 2, 3, 4}, 0, kGreatest)), std::bit_cast<float>(0x04030201));
}

TEST(Packing, DigitsSpanTheGreatestMagnitude) {
  const auto digit = [](float value, int which) {
    return ir::Unpack(ir::Factor::kS8, DigitsOf(value, which, std::abs(value)), 3);
  };
  EXPECT_THAT((std::array{digit(4, 0), digit(4, 1), digit(4, 2)}), testing::ElementsAre(0, 0, 127));
  EXPECT_EQ(digit(-8, 2), -127);
  EXPECT_EQ(digit(0, 2), 0);
  // The high digits' GEMM weighs 2^32, and sums count in units of 2^24.
  EXPECT_FLOAT_EQ(ValueOf(UnscaleDigits(127 * -127 * 256, 4, 8)), 4 * -8);
}

}  // namespace
}  // namespace lora::transforms
