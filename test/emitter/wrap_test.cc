#include "emitter/wrap.h"

#include <gtest/gtest.h>

namespace lora::emitter {
namespace {

TEST(WrapCode, BreaksAtTheOutermostOperatorThatFits) {
  EXPECT_EQ(WrapCode("a;\n  copy(&to[first + second], &from[first + second], inside);\n", 44),
            "a;\n  copy(&to[first + second],\n      &from[first + second], inside);\n");
}

TEST(WrapCode, CutsAStringInTwoOnlyIfItMust) {
  EXPECT_EQ(WrapCode(R"(  if (!(m * k <= 9)) return "m * k <= 9";)", 32),
            "  if (!(m * k <= 9))\n      return \"m * k <= 9\";");
  EXPECT_EQ(WrapCode(R"(  return "first + second + third + fourth";)", 32),
            "  return \"first + second + \"\n      \"third + fourth\";");
}

TEST(WrapCode, LeavesWhatItCannotBreak) {
  for (const char* line :
       {"  // one + two + three + four + five", "#if one + two + three + four + five",
        "  a_name_that_is_longer_than_any_line();"}) {
    EXPECT_EQ(WrapCode(line, 24), line);
  }
}

}  // namespace
}  // namespace lora::emitter
