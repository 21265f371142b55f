#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(WalkBlocks, NumbersTheTilesInGroups) {
  const ir::Program before = GemmUpTo("tile_blocks");
  const ir::Program after = After(before, "walk_blocks(main, rows=2)");
  EXPECT_EQ(Diff(before, after), R"(
   register main_acc[32, 32]
-  for bm < (m + 31) / 32 blocks {
-    for bn < (n + 31) / 32 blocks {
-      matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main
-      copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
-    }
+  for block < (m + 31) / 32 * ((n + 31) / 32) blocks {
+    let group_top = block / ((n + 31) / 32 * 2) * 2
+    let group_rows = min((m + 31) / 32 - group_top, 2)
+    let in_group = block % ((n + 31) / 32 * 2)
+    let bm = group_top + in_group % group_rows
+    let bn = in_group / group_rows
+    matmul main_acc = A[bm * 32 +: 32 < m, 0 +: k], B[0 +: k, bn * 32 +: 32 < n] order main
+    copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
   }
)");
}

TEST(WalkBlocks, ReachesEveryTileWhenTheLastGroupIsShort) {
  const ir::Program before = After(Gemm(), "tile_blocks(main, m=8, n=16)");  // 5 x 3 tiles.
  for (const std::string rows : {"1", "2", "3", "5", "8"}) {
    EXPECT_TRUE(SameBits(before, After(before, "walk_blocks(main, rows=" + rows + ")")));
  }
}

TEST(WalkBlocks, Refuses) {
  const ir::Program tiled = GemmUpTo("tile_blocks");
  EXPECT_THAT(Try(Gemm(), "walk_blocks(main)"), FailsWith("needs tile_blocks first"));
  EXPECT_THAT(Try(tiled, "walk_blocks(main, rows=0)"), FailsWith("a group cannot be empty"));
  EXPECT_THAT(Try(tiled, "walk_blocks(main) walk_blocks(main)"), FailsWith("already chosen"));
}

TEST(WalkBlocks, IsOfferedOnlyForDeepGemms) {
  const ir::Program tiled = GemmUpTo("tile_blocks");
  EXPECT_THAT(Offered(tiled, "walk_blocks", {"main"}), IsSupersetOf({"rows=8", "skip"}));
  EXPECT_THAT(Offered(tiled, "walk_blocks", {"main"}, Large(ir::kFma, {{"k", 16}})), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
