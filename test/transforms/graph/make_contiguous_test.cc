#include "ir/walk.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(MakeContiguous, CopiesTheTransposedOperandFirstOfAll) {
  const ir::Program before = After(Lora(), "library(down)");
  const ir::Program after = After(before, "make_contiguous(down)");
  EXPECT_EQ(Diff(before, after), R"(
 scratch AT[m, n]
+scratch B_transposed[r, k]
+step B_transpose {
+  copy B_transposed <- B'
+}
 step main {
 library down {
-  matmul T = B', X order down
+  matmul T = B_transposed, X order down
 }
)");
  EXPECT_TRUE(SameBits(before, Lowered(after)));
}

TEST(MakeContiguous, LeavesTheGemmFreeToRunBesideTheMainOne) {
  const ir::Program program = After(
      Lora(),
      "library(main) library(down) library(up) library(sum) make_contiguous(down) overlap(down)");
  EXPECT_TRUE(SameBits(Lora(), Lowered(program)));
  EXPECT_EQ(ir::FindStep(program, "down")->beside, 1);
}

TEST(MakeContiguous, Refusals) {
  const ir::Program library = After(Lora(), "library(main) library(down) library(up) library(sum)");
  EXPECT_THAT(Try(Lora(), "make_contiguous(down)"), FailsWith("is not a GEMM of the library's"));
  EXPECT_THAT(Try(library, "make_contiguous(sum)"), FailsWith("is not a GEMM of the library's"));
  EXPECT_THAT(Try(library, "make_contiguous(main)"), FailsWith("copies no operand of `main`"));
  EXPECT_THAT(Try(library, "make_contiguous(down) make_contiguous(down)"),
              FailsWith("copies no operand"));
  EXPECT_THAT(Try(library, "overlap(down) make_contiguous(down)"),
              FailsWith("must come before overlap"));
}

TEST(MakeContiguous, IsOfferedWhereTheLibraryWouldCopy) {
  const ir::Program library = After(Lora(), "library(main) library(down)");
  EXPECT_THAT(Offered(library, "make_contiguous", {"down"}), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(library, "make_contiguous", {"main"}), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
