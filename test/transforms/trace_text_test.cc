#include "transforms/trace_text.h"

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(TraceText, ReadsBackWhatItPrints) {
  const TraceText trace = {{"fuse", "main"},
                           {"pipeline", "main", {{"stages", "3"}, {"copies", "async"}}}};
  EXPECT_EQ(ToString(trace), "fuse(main); pipeline(main, stages=3, copies=async)");
  EXPECT_EQ(Must(ParseTraceText(ToString(trace))), trace);
}

TEST(TraceText, TakesSemicolonsOrWhiteSpaceBetweenMoves) {
  EXPECT_EQ(ToString(Must(ParseTraceText(" ;a ( s , x = 1 )b(s)\n\tc(s);; "))),
            "a(s, x=1); b(s); c(s)");
  EXPECT_THAT(Must(ParseTraceText(" \n")), IsEmpty());
}

TEST(TraceText, QuotesWhereItStopped) {
  EXPECT_THAT(ParseTraceText("fuse"), FailsWith("trace: expected `(` at the end"));
  EXPECT_THAT(ParseTraceText("fuse()"), FailsWith("expected a step at `)`"));
  EXPECT_THAT(ParseTraceText("fuse(main"), FailsWith("expected `,` or `)` at the end"));
  EXPECT_THAT(ParseTraceText("pad(main,)"), FailsWith("expected an argument at `)`"));
  EXPECT_THAT(ParseTraceText("pad(main, 4)"), FailsWith("expected `=` at `)`"));
  EXPECT_THAT(ParseTraceText("pad(main, a=-4)\nfuse(up)"), FailsWith("expected a value at `-4)`"));
  EXPECT_THAT(ParseTraceText("fuse(main), fuse(up)"), FailsWith("expected a pass at `, fuse(up)`"));
}

TEST(TraceText, QuotesNoRawBytes) {
  EXPECT_THAT(ParseTraceText("li\x90\x1b[2J\r"), FailsWith(R"(expected `(` at `\x90\x1b[2J\r`)"));
}

TEST(TraceText, RefusesWhatIsTooLong) {
  const std::string longest = "fuse(main)" + std::string(kMaxTraceBytes - 10, ';');
  EXPECT_EQ(Must(ParseTraceText(longest)).size(), 1);
  EXPECT_THAT(ParseTraceText(longest + ";"), FailsWith("65537 bytes; the limit is 65536"));
}

}  // namespace
}  // namespace lora::transforms
