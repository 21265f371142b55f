#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Pad, LengthensTheLinesOfEachTile) {
  const ir::Program before = After(GemmUpTo("tile_reduction"), R"(
      stage_shared(main, a=m) stage_registers(main) vectorize(main))");
  const ir::Program after = After(before, "pad(main, a=4, b=8)");
  EXPECT_EQ(Diff(before, after), R"(
   register main_acc[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, {4:1, 8:2 lane}]
-  shared main_a_tile[32:1, 8:32]
-  shared main_b_tile[8, 32]
+  shared main_a_tile[32:1, 8:36]
+  shared main_b_tile[8:40, 32:1]
   register main_a[{4:1, 2:1 lane, 2:16 lane, 2:1 warp}, {}]
)");
  // Tile operations ignore layouts, so only the lowered kernel can go wrong.
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Aligned()));
}

TEST(Pad, FindsTheTilesBehindPrefetchedRegisters) {
  const ir::Program after = After(GemmUpTo("pipeline"), "prefetch(main) pad(main, b=4)");
  EXPECT_THAT(ir::ToString(after), HasSubstr("shared main_b_tile[8:36, 32:1] stages 3"));
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after)));
}

TEST(Pad, Refuses) {
  const ir::Program staged = GemmUpTo("stage_shared");
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "pad(main, a=4)"),
              FailsWith("needs stage_shared first"));
  EXPECT_THAT(Try(staged, "pad(main, a=1)"), FailsWith("1 is not a multiple of 4"));
  EXPECT_THAT(Try(staged, "swizzle(main, b=4) pad(main, b=4)"),
              FailsWith("`main_b_tile` is already padded or swizzled"));
}

TEST(Pad, IsOfferedOnlyAgainstConflicts) {
  const ir::Program conflicting = After(GemmUpTo("tile_warps"), R"(
      tensor_cores(main) tile_reduction(main, k=32) stage_shared(main) stage_registers(main)
      vectorize(main))");
  const ir::Case values = Large(ir::kTf32Even);
  EXPECT_THAT(Offered(conflicting, "pad", {"main"}, values), Contains("a=4, b=8"));
  EXPECT_THAT(Offered(After(conflicting, "swizzle(main, a=4, b=8)"), "pad", {"main"}, values),
              IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
