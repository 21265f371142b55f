#include "transforms/move.h"

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Trace, ReadsBackWhatItPrints) {
  const Trace trace = {{"fuse", "main"},
                       {"pipeline", "main", {{"stages", "3"}, {"copies", "async"}}}};
  EXPECT_EQ(ToString(trace), "fuse(main); pipeline(main, stages=3, copies=async)");
  EXPECT_EQ(Must(ParseTrace(ToString(trace))), trace);
}

TEST(Trace, TakesSemicolonsOrWhiteSpaceBetweenMoves) {
  EXPECT_EQ(ToString(Must(ParseTrace(" ;a ( s , x = 1 )b(s)\n\tc(s);; "))),
            "a(s, x=1); b(s); c(s)");
  EXPECT_THAT(Must(ParseTrace(" \n")), IsEmpty());
}

TEST(Trace, QuotesWhereItStopped) {
  EXPECT_THAT(ParseTrace("fuse"), FailsWith("trace: expected `(` at the end"));
  EXPECT_THAT(ParseTrace("fuse()"), FailsWith("expected a step at `)`"));
  EXPECT_THAT(ParseTrace("fuse(main"), FailsWith("expected `,` or `)` at the end"));
  EXPECT_THAT(ParseTrace("pad(main,)"), FailsWith("expected an argument at `)`"));
  EXPECT_THAT(ParseTrace("pad(main, 4)"), FailsWith("expected `=` at `)`"));
  EXPECT_THAT(ParseTrace("pad(main, a=-4)\nfuse(up)"), FailsWith("expected a value at `-4)`"));
  EXPECT_THAT(ParseTrace("fuse(main), fuse(up)"), FailsWith("expected a pass at `, fuse(up)`"));
}

TEST(Trace, QuotesNoRawBytes) {
  EXPECT_THAT(ParseTrace("li\x90\x1b[2J\r"), FailsWith(R"(expected `(` at `\x90\x1b[2J\r`)"));
}

TEST(Trace, RefusesWhatIsTooLong) {
  const std::string longest = "fuse(main)" + std::string(kMaxTraceBytes - 10, ';');
  EXPECT_EQ(Must(ParseTrace(longest)).size(), 1);
  EXPECT_THAT(ParseTrace(longest + ";"), FailsWith("65537 bytes; the limit is 65536"));
}

}  // namespace
}  // namespace lora::transforms
