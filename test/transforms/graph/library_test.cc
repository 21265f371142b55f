#include "ir/text/parse.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Library, TakesTheStepWhateverItsOrder) {
  const ir::Program after = After(Lora(), "library(down)");
  EXPECT_EQ(Diff(Lora(), after), R"(
 }
-step down {
+library down {
   matmul T = B', X order down
)");
  EXPECT_TRUE(SameBits(Lora(), after, WithChains(Ragged(ir::kTf32Even), "down", {0, 20}, {3})));
}

TEST(Library, TakesAnyMapOrReductionOfItsTable) {
  const ir::Program gelu = test::Must(ir::Parse(test::kBiasAndGelu));
  EXPECT_THAT(Diff(gelu, After(gelu, "library(gelu)")), testing::HasSubstr("+library gelu {"));
  const ir::Program softmax = test::Must(ir::Parse(test::kRowSoftmax));
  EXPECT_THAT(Diff(softmax, After(softmax, "library(top)")), testing::HasSubstr("+library top {"));
}

TEST(Library, RefusesStepsThatAreNotOpenOrAreFused) {
  EXPECT_THAT(Try(Lora(), "library(up) library(up)"), FailsWith("`up` is the library's"));
  EXPECT_THAT(Try(Lora(), "tile_blocks(up) library(up)"), FailsWith("`up` is already a kernel"));
  EXPECT_THAT(Try(Lora(), "fuse(up) library(up)"), FailsWith("cannot run the fused step `up`"));
}

TEST(Library, IsTheOnlyOfferForAnOrderThatNoKernelCanFollow) {
  const ir::Case values = WithArithmetic(Large(), "down", ir::kUnknownArithmetic);
  EXPECT_THAT(Offered(Lora(), "library", {"down"}, values), ElementsAre(""));
  EXPECT_THAT(Offered(Lora(), "library", {"main"}, values), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(Lora(), "library", {"main"}, Large(ir::kTf32Even), 75), ElementsAre(""));
}

}  // namespace
}  // namespace lora::transforms
