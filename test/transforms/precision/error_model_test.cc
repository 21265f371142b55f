#include "transforms/precision/error_model.h"

#include <cmath>

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

using testing::IsNan;

// In roundings of 2^-24, for one chain of 4096 terms, and lines with norms of 16.
float ErrorOf(float rms, float term, float row = 1, float column = 1, Summation summation = {}) {
  const ErrorModel model{.depth = 4096, .chains = 1, .summation = summation};
  return ValueOf(model.Error(rms, term, Profile(16, row), Profile(16, column))) * 0x1p24f;
}

TEST(ErrorModel, TheErrorsOfNoiseGrowWithTheRootOfTheDepth) {
  EXPECT_NEAR(ErrorOf(20, 0), 3 * 64 * 20.1, 3);
  EXPECT_GT(ErrorOf(20, 8), ErrorOf(20, 0));
  EXPECT_NEAR(ErrorOf(20, 0, 1, 1, Summation::kTruncated) / ErrorOf(20, 0), 1 + 4096 / 12.0 / 192,
              0.01);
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
