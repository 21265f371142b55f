#include "ir/numerics/words.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

namespace lora::ir {
namespace {

uint32_t Bits(float word) { return std::bit_cast<uint32_t>(word); }

TEST(Halves, HaveTheBitsOfBinary16) {
  for (const auto& [value, bits] : {std::pair{0.0f, 0x0000u},
                                    {-0.0f, 0x8000},
                                    {1, 0x3c00},
                                    {-2, 0xc000},
                                    {1.0f / 3, 0x3555},
                                    {65504, 0x7bff},
                                    {0x1p-14f, 0x0400},
                                    {0x3ffp-24f, 0x03ff},
                                    {0x1p-24f, 0x0001}}) {
    EXPECT_EQ(Bits(PackHalves(value, 0)), bits) << value;
    EXPECT_EQ(Bits(PackHalves(0, value)), bits << 16) << value;
  }
}

TEST(Halves, RoundToNearestEven) {
  for (const auto& [value, bits] : {std::pair{1 + 0x1p-11f, 0x3c00u},
                                    {1 + 0x3p-11f, 0x3c02},
                                    {1 + 0x1p-11f + 0x1p-23f, 0x3c01},
                                    {2 - 0x1p-11f, 0x4000},
                                    {65519, 0x7bff},
                                    {0x1p-25f, 0x0000},
                                    {0x3p-25f, 0x0002},
                                    {0x7ffp-25f, 0x0400},
                                    {-0x1p-140f, 0x8000}}) {
    EXPECT_EQ(Bits(PackHalves(value, 0)), bits) << value;
  }
}

TEST(Halves, AllSurviveARoundTripIfFinite) {
  for (uint32_t half = 0; half <= 0xffff; ++half) {
    const auto word = std::bit_cast<float>(half << 16 | (half ^ 0x8001));
    if ((half & 0x7c00) == 0x7c00) {
      ASSERT_FALSE(std::isfinite(Unpack(Factor::kF16, word, 1))) << half;
    } else {
      ASSERT_EQ(Bits(PackHalves(Unpack(Factor::kF16, word, 0), Unpack(Factor::kF16, word, 1))),
                Bits(word));
    }
  }
}

TEST(Bytes, AreSignedAndLeastSignificantFirst) {
  const auto word = std::bit_cast<float>(0x7f80ff01);
  EXPECT_EQ(Unpack(Factor::kS8, word, 1), -1);
  EXPECT_EQ(Unpack(Factor::kS8, word, 2), -128);
  EXPECT_EQ(Unpack(Factor::kS8, word, 3), 127);
}

}  // namespace
}  // namespace lora::ir
