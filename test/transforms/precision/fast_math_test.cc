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
  const ir::Program before = Mapping("x / (1 + exp(-x)) + x / 8 + x / 1e38 + 2 / x");
  const std::string text = ir::ToString(After(before, "fast_math(main)"));
  EXPECT_THAT(text, testing::AllOf(HasSubstr("rcp.approx("), HasSubstr("x * 0.125"),
                                   HasSubstr("div.full(x, 1e+38)"), HasSubstr("div.full(2, x)")));
}

TEST(FastMath, KeepsAQuotientThatDecidesExact) {
  const ir::Program fast =
      After(Mapping("select(x / 41 + 1 >= 2, exp(x - 41), 0)"), "fast_math(main)");
  EXPECT_THAT(ir::ToString(fast), HasSubstr("x / 41"));
  EXPECT_EQ(ValueAt(fast, 41), 1);
}

TEST(FastMath, StaysNearOverTheWholeRange) {
  for (const char* formula : {"exp(x)", "expm1(x)", "log1p(x)", "1 / (1 + exp(-x))", "3 / x",
                              "x / 3", "exp(x) / (exp(x) + 1)"}) {
    const ir::Program exact = Mapping(formula);
    const ir::Program fast = After(exact, "fast_math(main)");
    std::vector<float> samples = {0, INFINITY, NAN, 1, 88, 88.7};
    for (int step = -149 * 16; step < 128 * 16; ++step) samples.push_back(std::exp2(step / 16.0f));
    for (const float size : samples) {
      for (const float x : {size, -size}) {
        const float expected = ValueAt(exact, x);
        const float error = 0x1p-16f * std::abs(expected) + 0x1p-147f;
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
  std::string nested = "x";
  for (int i = 0; i < 60; ++i) nested = absl::Substitute("log1p(abs($0))", nested);
  EXPECT_THAT(Try(Mapping(nested), "fast_math(main)"), FailsWith("more than 512 terms"));
}

TEST(FastMath, IsOfferedOnlyWhereTheNormOfTheErrorCounts) {
  const ir::Program program = Mapping("exp(x)");
  EXPECT_THAT(Offered(program, "fast_math", {"main"}, Large(), 86, {.by_norm = true}),
              ElementsAre("", "skip"));
  EXPECT_THAT(Offered(program, "fast_math", {"main"}, Large(), 86, kAllclose), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
