#include "transforms/precision/error_model.h"

#include <cmath>

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

using testing::IsNan;

// A line with a norm of 16, which one element dominates.
Line LineOf(float greatest, float inflation, float drift = 1) {
  return {greatest, Profile(16, inflation), Profile(greatest, drift)};
}

// In roundings of 2^-24, for one chain of 4096 terms.
float ErrorOf(float rms, float term, float row = 1, float column = 1, Summation summation = {}) {
  const ErrorModel model{.depth = 4096, .summation = summation};
  return ValueOf(model.Error(rms, LineOf(term, row), LineOf(1, column))) * 0x1p24f;
}

TEST(ErrorModel, TheErrorsOfNoiseGrowWithTheRootOfTheDepth) {
  EXPECT_NEAR(ErrorOf(20, 0), 3 * 64 * 20, 3);
  EXPECT_GT(ErrorOf(20, 8), ErrorOf(20, 0));
  EXPECT_NEAR(ErrorOf(20, 0, 1, 1, Summation::kTruncated) / ErrorOf(20, 0), 1 + 4096 / 12.0 / 192,
              0.01);
}

TEST(ErrorModel, OneGreatTermCountsInFullOnlyWhereChainsAreShifted) {
  const auto error = [](int shifted) {
    const ErrorModel model{.depth = 4096, .shifted = shifted};
    return ValueOf(model.Error(0, LineOf(1, 1), LineOf(1, 1))) * 0x1p24f;
  };
  EXPECT_NEAR(error(0), 3 * 16, 1);
  EXPECT_GT(error(1), 3 * 64 * std::sqrt(2));
}

TEST(ErrorModel, TheDriftIsKnownOnlyIfBothLinesAreDense) {
  const auto error = [](float row, float column) {
    const ErrorModel model{.depth = 4096, .summation = Summation::kDrifting};
    return ValueOf(model.Error(1, LineOf(0, 1, row), LineOf(0, 1, column))) * 0x1p24f;
  };
  EXPECT_LT(error(1, 1), 4096 / 30);
  // An ulp, of up to two roundings, in 32 terms.
  EXPECT_GT(error(kNotDense, 1), 4096 / 16);
  EXPECT_GT(error(1, kNotDense), 4096 / 16);
}

TEST(ErrorModel, TheBetterOfARowAndAColumnDecides) {
  EXPECT_NEAR(ErrorOf(4, 1, kNotNoise, 1), ErrorOf(4, 1), 1);
  EXPECT_NEAR(ErrorOf(4, 1, 1, kNotNoise), ErrorOf(4, 1), 1);
  EXPECT_NEAR(ErrorOf(4, 1, 8, 2), 2 * ErrorOf(4, 1), 1);
}

TEST(ErrorModel, EveryRoundingCountsUnlessALineIsNoiseAndTheSumWanders) {
  EXPECT_GT(ErrorOf(4, 1, kNotNoise, kNotNoise), 4096 * 5 + 256 * 256);
  // Noise would seldom get beyond 5 deviations, of 4 each, and two terms.
  EXPECT_LT(ErrorOf(21, 1), 4096 * 2);
  EXPECT_GT(ErrorOf(23, 1), 4096 * 23);
}

float Checked(float y, float error) {
  return ValueOf(ErrorModel{.rtol = 1e-4, .atol = 1e-4}.Checked(y, error));
}

TEST(ErrorModel, AnOutputWhoseErrorExceedsItsToleranceBecomesNan) {
  EXPECT_EQ(Checked(0, 0.9e-4), 0);
  EXPECT_THAT(Checked(0, 1.1e-4), IsNan());
  EXPECT_EQ(Checked(-1, 1.9e-4), -1);
  EXPECT_THAT(Checked(-1, 2.1e-4), IsNan());
}

TEST(ErrorModel, NanIsAlwaysFlagged) {
  EXPECT_THAT(Checked(NAN, 0), IsNan());
  EXPECT_THAT(Checked(0, ErrorOf(NAN, 0)), IsNan());
  EXPECT_THAT(Checked(0, ErrorOf(0, NAN)), IsNan());
}

TEST(ErrorModel, AnAuditFailsTermsThatAreLessLikeNoiseThanBothTheirLines) {
  const auto audited = [](float terms, float row, float column) {
    return ValueOf(Audited(7, Profile(1, terms), Profile(1, row), Profile(1, column)));
  };
  EXPECT_EQ(audited(1.5, 1, 1), 7);
  EXPECT_EQ(audited(kNotNoise, kNotNoise, kNotNoise), 7);
  EXPECT_EQ(audited(kNotNoise, kNotNoise, 1), INFINITY);
  EXPECT_EQ(audited(8, 1, 16), INFINITY);
}

}  // namespace
}  // namespace lora::transforms
