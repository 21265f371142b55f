#include "test/transforms/fixture.h"
#include "transforms/priors/estimates.h"

namespace lora::transforms {
namespace {

ir::Program BeforeSwizzle() {
  return After(GemmUpTo("tile_warps"), R"(
      tensor_cores(main) tile_reduction(main, k=16) stage_shared(main) stage_registers(main)
      vectorize(main))");
}

TEST(Swizzle, PermutesRunsInBothTiles) {
  const ir::Program after = After(BeforeSwizzle(), "swizzle(main, a=4, b=8)");
  EXPECT_EQ(Diff(BeforeSwizzle(), after), R"(
   register main_acc[{8:4 lane, 2:2, 2:1 warp}, {2:1, 4:1 lane, 4:4}]
-  shared main_a_tile[32, 16]
-  shared main_b_tile[16, 32]
+  shared main_a_tile[32, 16] swizzle(2, 2, 5)
+  shared main_b_tile[16, 32] swizzle(2, 3, 5)
   register main_a[{8:4 lane, 2:1, 2:1 warp}, {4:1 lane, 2:2}]
)");
  // Tile operations ignore layouts, so only the lowered kernel can go wrong.
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Aligned(ir::kTf32Even)));
}

TEST(Swizzle, RemovesTheConflictsOfFragmentLoads) {
  EXPECT_LT(BankWeight(BeforeSwizzle(), {"main"}), 1);
  EXPECT_EQ(BankWeight(After(BeforeSwizzle(), "swizzle(main, a=4, b=8)"), {"main"}), 1);
  EXPECT_THAT(Offered(BeforeSwizzle(), "swizzle", {"main"}, Large(ir::kTf32Even)),
              IsSupersetOf({"a=4, b=8", "skip"}));
}

TEST(Swizzle, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "swizzle(main, a=4)"),
              FailsWith("needs stage_shared first"));
  EXPECT_THAT(Try(BeforeSwizzle(), "swizzle(main, a=2)"), FailsWith("2 is not a multiple of 4"));
  EXPECT_THAT(Try(BeforeSwizzle(), "swizzle(main, b=12)"),
              FailsWith("lines of 32 and runs of 12 must be powers of two"));
  EXPECT_THAT(Try(BeforeSwizzle(), "swizzle(main, a=16)"),
              FailsWith("runs of 16 leave nothing to permute in lines of 16"));
  EXPECT_THAT(Try(BeforeSwizzle(), "pad(main, a=4) swizzle(main, a=4)"),
              FailsWith("`main_a_tile` is already padded or swizzled"));
}

}  // namespace
}  // namespace lora::transforms
