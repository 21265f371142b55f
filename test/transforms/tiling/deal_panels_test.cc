#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program TiledPanels(const std::string& n = "64") {
  return After(Gemm(),
               "split_precision(main, form=f16) repair(main, slots=64) "
               "tile_blocks(main_repair, m=256, n=" +
                   n + ")");
}

TEST(DealPanels, GivesEachWarpAPanelAndAsManyRowsAsTheListHasSlots) {
  const ir::Program dealt = After(TiledPanels(), "deal_panels(main_repair)");
  EXPECT_EQ(Diff(TiledPanels(), dealt), R"(
 }
-kernel main_repair {
-  register main_acc[256, 64]
+kernel main_repair warps 8 {
+  register main_acc[{4:1 listed, 64:8, 1:8 warp}, {8:1, 8:1 warp}]
   for bm < (m + 255) / 256 blocks {
)");
  const ir::Program fragments = After(dealt, "tensor_cores(main_repair)");
  EXPECT_THAT(ir::ToString(fragments),
              HasSubstr("main_acc[{4:1 listed, 8:4 lane, 2:2, 4:4}, {2:1, 4:1 lane, 8:1 warp}]"));
  EXPECT_THAT(ir::ToString(fragments), HasSubstr("slots 64 panel 8 else"));
  EXPECT_TRUE(SameBits(TiledPanels(), fragments, Ragged(ir::kTf32Even)));
}

TEST(DealPanels, Refuses) {
  EXPECT_THAT(Try(RepairUpTo("tile_blocks"), "deal_panels(main_repair)"),
              FailsWith("takes deal_columns"));
  EXPECT_THAT(Try(TiledPanels(), "deal_columns(main_repair)"), FailsWith("takes deal_panels"));
  EXPECT_THAT(Try(TiledPanels(), "tensor_cores(main_repair)"),
              FailsWith("needs deal_panels first"));
  EXPECT_THAT(Try(TiledPanels("4"), "deal_panels(main_repair)"), FailsWith("whole panels of 8"));
  const ir::Program dealt = After(TiledPanels(), "deal_panels(main_repair)");
  EXPECT_THAT(Try(dealt, "deal_panels(main_repair)"), FailsWith("already"));
  EXPECT_THAT(Try(dealt, "tile_threads(main_repair)"), FailsWith("is a repair"));
  EXPECT_THAT(Try(dealt,
                  "tensor_cores(main_repair) tile_reduction(main_repair, k=32) "
                  "stage_shared(main_repair) stagger(main_repair)"),
              FailsWith("the lanes of an MMA"));
}

}  // namespace
}  // namespace lora::transforms
