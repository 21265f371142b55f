// The interpreter on what a repair is made of: compaction, staggered GEMMs, integers and votes.

#include <cmath>
#include <string>

#include "absl/strings/substitute.h"
#include "ir/interpreter/interpret.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::Must;
using testing::Each;
using testing::ElementsAre;

// Y is zeros, and then 7 where `marks` is NaN. A cell has two rows and both columns.
absl::StatusOr<Tensors> RunCompacted(int slots, const std::vector<float>& marks) {
  return Interpret(Must(Parse(absl::Substitute(R"(program p v1 ()
    input marks[4, 2]
    output Y[4, 2]
    output overflow[{2:0, 2:1}, 2:0]
    library clear {
      zero Y
      zero overflow
    }
    step s {
      compact marks slots $0 else overflow
      map Y = 7
    })",
                                               slots))),
                   {}, {{"marks", marks}});
}

TEST(Compact, WritesOnlyTheMarkedOutputs) {
  Tensors outputs = Must(RunCompacted(1, {NAN, 1, INFINITY, NAN, 0, NAN, 0, 0}));
  EXPECT_THAT(outputs["Y"], ElementsAre(7, 0, 0, 7, 0, 7, 0, 0));
  EXPECT_THAT(outputs["overflow"], ElementsAre(0, 0));
}

TEST(Compact, ReportsACellWithTooManyMarksInOneColumn) {
  const std::vector<float> marks = {0, 0, 0, NAN, 0, NAN, 0, NAN};
  EXPECT_THAT(Must(RunCompacted(1, marks))["overflow"], ElementsAre(0, 1));
  EXPECT_THAT(Must(RunCompacted(2, marks))["overflow"], ElementsAre(0, 0));
}

TEST(Compact, DoesNotTakeUnwrittenMemoryForMarks) {
  const Program program =
      Must(Parse("program p v1 ()\noutput Y[1, 1]\nstep s {\ncompact Y slots 1 else Y\nzero Y\n}"));
  EXPECT_THAT(Interpret(program, {}, {}), FailsWith("are poisoned"));
}

TEST(Stagger, StartsEachColumnLaterAndRunsOnIntoTheNextStage) {
  const Program program = Must(Parse(R"(program p v1 ()
    order o(1, 4, 3)
    input A[1, 8]
    output Y[1, 3]
    step s {
      shared a[1, 4] stages 3
      shared b[4, 3] stages 3
      copy a@2 <- A[0 +: 1, 0 +: 4]
      copy a <- A[0 +: 1, 4 +: 4]
      map b@2 = 1
      map b = 1
      zero Y
      matmul Y += a@2, b@2 order o stagger 2
    })"));
  const Case values = Must(OneChainCase(program, {}, kFma));
  EXPECT_THAT(Must(Interpret(program, values, {{"A", {1, 2, 4, 8, 16, 32, 64, 128}}}))["Y"],
              ElementsAre(15, 60, 15));
}

// Runs `body` as thread t of 64, each of which then stores its r[0].
absl::StatusOr<Tensors> RunWithIntegers(const std::string& body) {
  return Interpret(Must(Parse("program p v1 ()\noutput Y[1, 64]\nkernel k warps 2 {\n"
                              "register r[1, 2] int\nfor t < 64 threads {\n" +
                              body + "\nstore(Y[t], r[0])\n}\n}")),
                   {}, {});
}

TEST(IntegerRegisters, AreReadByExpressionsOfTheirOwnThread) {
  EXPECT_THAT(
      Must(RunWithIntegers("r[1] = uint(t * 3)\nlet v = r[1]\nr[0] = uint(v - t * 3 + 5)"))["Y"],
      Each(5));
  EXPECT_THAT(RunWithIntegers("let v = r[1]"), FailsWith("r[1], which is poisoned"));
  EXPECT_THAT(RunWithIntegers("let v = r[2]"), FailsWith("out of bounds"));
}

TEST(Votes, TellEveryThreadWhetherAllAgree) {
  EXPECT_THAT(Must(RunWithIntegers("r[0] = uint(t + 1)\nbarrier.all(r[0])"))["Y"], Each(1));
  EXPECT_THAT(Must(RunWithIntegers("r[0] = uint(t < 63)\nbarrier.all(r[0])"))["Y"], Each(0));
  EXPECT_THAT(RunWithIntegers("r[0] = uint(1)\nif t < 32 {\nbarrier.all(r[0])\n}"),
              FailsWith("deadlock"));
}

}  // namespace
}  // namespace lora::ir
