#include <cmath>
#include <string>

#include "absl/strings/substitute.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program Mapping(const std::string& formula, const std::string& type = "bf16") {
  return Must(ir::Parse(absl::Substitute(R"(program mapping v1 (m, n)
input x[m, n]
output Y[m, n] $1
step main {
  map Y = $0
}
)",
                                         formula, type)));
}

float ValueAt(const ir::Program& program, float x) {
  return ir::Evaluate(program.steps[0].body[0].As<ir::Map>()->formula, std::vector{x});
}

TEST(FastMath, TakesAReciprocalOnlyWhereItCannotLeaveTheRange) {
  const ir::Program before = Mapping("x / (1 + exp(-x)) + x / 6 + x / 1e38 + 2 / x");
  const std::string text = ir::ToString(After(before, "fast_math(main)"));
  EXPECT_THAT(text, HasSubstr("x * rcp.approx(1 + ex2.approx(-x * 1.442695))"));
  EXPECT_THAT(text, HasSubstr("x * rcp.approx(6)"));
  EXPECT_THAT(text, HasSubstr("div.full(x, 1e+38)"));
  EXPECT_THAT(text, HasSubstr("div.full(2, x)"));
}

TEST(FastMath, StaysNearOverTheWholeRange) {
  for (const char* formula : {"exp(x)", "expm1(x)", "log1p(x)", "1 / (1 + exp(-x))", "3 / x"}) {
    const ir::Program exact = Mapping(formula);
    const ir::Program fast = After(exact, "fast_math(main)");
    std::vector<float> samples = {0, INFINITY, NAN, 1};
    for (int step = -149 * 16; step < 128 * 16; ++step) samples.push_back(std::exp2(step / 16.0f));
    for (const float size : samples) {
      for (const float x : {size, -size}) {
        const float expected = ValueAt(exact, x);
        const float error = 0x1p-16f * std::abs(expected) + 0x1p-126f;
        ASSERT_THAT(ValueAt(fast, x),
                    testing::NanSensitiveFloatNear(expected, std::isfinite(error) ? error : 0))
            << formula << " at " << x;
      }
    }
  }
}

TEST(FastMath, Refusals) {
  EXPECT_THAT(Try(Mapping("exp(x)", ""), "fast_math(main)"), FailsWith("with a 16-bit result"));
  EXPECT_THAT(Try(Mapping("tanh(x) * 2"), "fast_math(main)"), FailsWith("has no `/`, `exp`"));
  EXPECT_THAT(Try(Mapping("exp(x)"), "fast_math(main) fast_math(main)"), FailsWith("has no `/`"));
}

TEST(FastMath, IsOfferedOnlyWhereTheNormOfTheErrorCounts) {
  const ir::Program program = Mapping("exp(x)");
  EXPECT_THAT(Offered(program, "fast_math", {"main"}, Large(), 86, {.by_norm = true}),
              ElementsAre(""));
  EXPECT_THAT(Offered(program, "fast_math", {"main"}, Large(), 86, kAllclose), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
