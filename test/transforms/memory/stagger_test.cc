#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Stagger, AddsAStageOfZerosBeforeTheTilesAndOneAfter) {
  EXPECT_EQ(Diff(RepairUpTo("vectorize"), RepairUpTo("stagger")), R"(
   register main_acc[{8:1 listed, 2:1, 16:2}, {32:1 lane, 2:1 warp}]
-  shared main_a_tile[256, 32]
-  shared main_b_tile[32, 64]
+  shared main_a_tile[256, 32] stages 2
+  shared main_b_tile[32, 64] stages 2
   for bm < (m + 255) / 256 blocks {
       zero main_acc
-      for kt < (k + 31) / 32 {
+      acquire main_a_tile, main_b_tile
+      zero main_a_tile
+      zero main_b_tile
+      for kt < (k + 31) / 32 + 1 {
         acquire main_a_tile, main_b_tile
-        copy main_a_tile <- A[bm * 256 +: 256 < m, kt * 32 +: 32 < k]
-        copy main_b_tile <- B[kt * 32 +: 32 < k, bn * 64 +: 64 < n]
+        copy main_a_tile@((kt + 1) % 2) <- A[bm * 256 +: 256 < m, kt * 32 +: 32 < k]
+        copy main_b_tile@((kt + 1) % 2) <- B[kt * 32 +: 32 < k, bn * 64 +: 64 < n]
         commit main_a_tile, main_b_tile
         wait main_a_tile, main_b_tile
-        matmul main_acc += main_a_tile x4, main_b_tile order main using fma
+        matmul main_acc += main_a_tile@(kt % 2) x4, main_b_tile@(kt % 2) order main using fma stagger 4
         release main_a_tile, main_b_tile
)");
}

TEST(Stagger, RemovesTheNeedForPadding) {
  const Place repair = {"main_repair"};
  EXPECT_THAT(Offered(RepairUpTo("vectorize"), "pad", repair, Large(), 90), Contains("a=4, b=0"));
  EXPECT_THAT(Offered(RepairUpTo("stagger"), "pad", repair, Large(), 90),
              Not(Contains("a=4, b=0")));
}

TEST(Stagger, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "stagger(main)"), FailsWith("is not a repair"));
  EXPECT_THAT(Try(RepairUpTo("tile_reduction"), "stagger(main_repair)"), FailsWith("stage_shared"));
  EXPECT_THAT(Try(RepairUpTo("stage_shared"), "stagger(main_repair)"),
              FailsWith("read in vectors"));
  EXPECT_THAT(Try(RepairUpTo("vectorize"), "pipeline(main_repair) stagger(main_repair)"),
              FailsWith("before pipeline"));
  EXPECT_THAT(Try(RepairUpTo("vectorize"), "peel_edges(main_repair) stagger(main_repair)"),
              FailsWith("before peel_edges"));
  EXPECT_THAT(Try(RepairUpTo("stagger"), "stagger(main_repair)"), FailsWith("already staggered"));
  EXPECT_THAT(Try(RepairUpTo("stagger"), "pipeline(main_repair)"), FailsWith("at least 3 stages"));
}

}  // namespace
}  // namespace lora::transforms
