#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(DealColumns, GivesEachThreadAColumnAndAsManyRowsAsTheListHasSlots) {
  EXPECT_EQ(Diff(RepairUpTo("tile_blocks"), RepairUpTo("deal_columns")), R"(
 }
-kernel main_repair {
-  register main_acc[256, 64]
+kernel main_repair warps 2 {
+  register main_acc[{8:1 listed, 2:1, 16:2}, {32:1 lane, 2:1 warp}]
   for bm < (m + 255) / 256 blocks {
       compact C[bm * 256 +: 256 < m, bn * 64 +: 64 < n] slots 32 else main_flagged[bm * 256 +: 256, bn * 64 +: 64]
-      matmul main_acc = A[bm * 256 +: 256 < m, 0 +: k], B[0 +: k, bn * 64 +: 64 < n] order main
+      matmul main_acc = A[bm * 256 +: 256 < m, 0 +: k], B[0 +: k, bn * 64 +: 64 < n] order main using fma
       copy C[bm * 256 +: 256 < m, bn * 64 +: 64 < n] <- main_acc
)");
  EXPECT_TRUE(SameBits(RepairUpTo("repair"), RepairUpTo("deal_columns")));
}

TEST(DealColumns, Refuses) {
  const ir::Program tiled = RepairUpTo("tile_blocks");
  EXPECT_THAT(Try(GemmUpTo("tile_blocks"), "deal_columns(main)"), FailsWith("is not a repair"));
  EXPECT_THAT(Try(tiled, "deal_columns(main_repair, together=3)"), FailsWith("the 32 slots"));
  EXPECT_THAT(Try(tiled, "tile_warps(main_repair)"),
              FailsWith("is a repair, whose threads deal_columns or deal_panels chooses"));
  EXPECT_THAT(Try(RepairUpTo("deal_columns"), "deal_columns(main_repair)"), FailsWith("already"));
  EXPECT_THAT(
      Try(RepairUpTo("repair"), "tile_blocks(main_repair, m=256, n=16) deal_columns(main_repair)"),
      FailsWith("do not make whole warps"));
}

TEST(DealColumns, RulesOutThePassesThatNeedFixedRows) {
  EXPECT_THAT(Try(RepairUpTo("deal_columns"), "split_chains(main_repair, total=shared)"),
              FailsWith("keeps its total in registers"));
  EXPECT_THAT(Try(RepairUpTo("stage_shared"), "stage_registers(main_repair)"),
              FailsWith("gathers its own operands"));
  EXPECT_THAT(Try(RepairUpTo("stage_shared"), "pipeline(main_repair) prefetch(main_repair)"),
              FailsWith("needs stage_registers"));
}

TEST(DealColumns, IsOfferedForARepairAlone) {
  EXPECT_THAT(Offered(RepairUpTo("tile_blocks"), "deal_columns", {"main_repair"}),
              ElementsAre("together=1", "", "together=4"));
  EXPECT_THAT(Offered(GemmUpTo("tile_blocks"), "deal_columns", {"main"}), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
