#include "ir/verify/verify.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

constexpr char kAllLibrary[] = "library(main) library(down) library(up) library(sum)";

TEST(Overlap, MovesAStepUpToItsReader) {
  const ir::Program before = After(Lora(), kAllLibrary);
  const ir::Program after = After(before, "overlap(main)");
  EXPECT_EQ(after.steps[2].name, "main");
  EXPECT_THAT(ir::ToString(after), HasSubstr("library main beside 2 {"));
  EXPECT_TRUE(SameBits(before, after));
}

TEST(Overlap, StopsAtTheStepThatFeedsIt) {
  EXPECT_EQ(After(After(Lora(), kAllLibrary), "overlap(down)").steps[1].beside, 1);
  EXPECT_THAT(Try(After(Lora(), kAllLibrary), "overlap(up)"),
              FailsWith("no step can run beside `up`"));
}

TEST(Overlap, RefusesOpenStepsSumsAndASecondUse) {
  const ir::Program library = After(Lora(), kAllLibrary);
  EXPECT_THAT(Try(Lora(), "library(down) overlap(down)"), FailsWith("`main` is still open"));
  EXPECT_THAT(Try(library, "overlap(sum)"), FailsWith("`sum` is not a GEMM of the library's"));
  EXPECT_THAT(Try(library, "overlap(down) overlap(main)"),
              FailsWith("`down` has the second stream"));
}

TEST(Overlap, IsCheckedByTheVerifier) {
  ir::Program program = After(Lora(), kAllLibrary);
  program.steps[2].beside = 1;
  EXPECT_THAT(ir::Verify(program), FailsWith("step up: it cannot run beside down"));
}

TEST(Overlap, IsOfferedWhereItApplies) {
  const ir::Program library = After(Lora(), kAllLibrary);
  EXPECT_THAT(Offered(library, "overlap", {"down"}), UnorderedElementsAre("", "skip"));
  EXPECT_THAT(Offered(library, "overlap", {"up"}), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
