#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Prefetch, LoadsOneStepAheadAcrossTheWait) {
  const ir::Program before = GemmUpTo("pipeline");
  EXPECT_EQ(Diff(before, After(before, "prefetch(main)")), R"(
   register main_b[{}, {4:1, 8:2 lane}]
+  register main_a_next[{4:1, 2:1 lane, 2:16 lane, 2:1 warp}, {}]
+  register main_b_next[{}, {4:1, 8:2 lane}]
   for bm < (m + 31) / 32 blocks {
       }
+      wait main_a_tile, main_b_tile pending 1
+      copy main_a_next <- main_a_tile[0 +: 32, 0 +: 1]
+      copy main_b_next <- main_b_tile[0 +: 1, 0 +: 32]
       for kt < (k + 7) / 8 {
-        wait main_a_tile, main_b_tile pending 1
         acquire main_a_tile, main_b_tile
         }
-        for kk < 8 {
-          copy main_a <- main_a_tile@(kt % 3)[0 +: 32, kk +: 1]
-          copy main_b <- main_b_tile@(kt % 3)[kk +: 1, 0 +: 32]
+        for kk < 7 {
+          copy main_a <- main_a_next
+          copy main_b <- main_b_next
+          copy main_a_next <- main_a_tile@(kt % 3)[0 +: 32, kk + 1 +: 1]
+          copy main_b_next <- main_b_tile@(kt % 3)[kk + 1 +: 1, 0 +: 32]
           matmul main_acc += main_a, main_b order main using fma
         release main_a_tile, main_b_tile
+        wait main_a_tile, main_b_tile pending 1
+        copy main_a <- main_a_next
+        copy main_b <- main_b_next
+        copy main_a_next <- main_a_tile@((kt + 1) % 3)[0 +: 32, 0 +: 1]
+        copy main_b_next <- main_b_tile@((kt + 1) % 3)[0 +: 1, 0 +: 32]
+        matmul main_acc += main_a, main_b order main using fma
       }
+      release main_a_tile, main_b_tile
       copy C[bm * 32 +: 32 < m, bn * 32 +: 32 < n] <- main_acc
)");
}

TEST(Prefetch, KeepsTheBitsThoughItsLastLoadsAreStale) {
  for (const std::string arguments : {"stages=2", "stages=3", "stages=2, copies=registers"}) {
    const ir::Program after =
        After(GemmUpTo("stage_registers"), "pipeline(main, " + arguments + ") prefetch(main)");
    for (const int k : {1, 16, 43}) {
      EXPECT_TRUE(SameBits(Gemm(), after, Ragged(ir::kFma, {{"k", k}})));
      EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Ragged(ir::kFma, {{"k", k}})));
    }
  }
}

TEST(Prefetch, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "prefetch(main)"), FailsWith("needs pipeline first"));
  EXPECT_THAT(Try(GemmUpTo("stage_registers"), "prefetch(main)"),
              FailsWith("needs pipeline first"));
  EXPECT_THAT(Try(GemmUpTo("pipeline"), "prefetch(main) prefetch(main)"),
              FailsWith("already prefetched"));
  EXPECT_THAT(Try(HopperUpTo("specialise"), "prefetch(main)", kSm90a),
              FailsWith("needs stage_registers first"));
  EXPECT_THAT(
      Try(GemmUpTo("stage_shared"), "stage_registers(main, k=8) pipeline(main) prefetch(main)"),
      FailsWith("a tile has only one step"));
}

TEST(Prefetch, IsOfferedAfterPipeline) {
  EXPECT_THAT(Offered(GemmUpTo("pipeline"), "prefetch", {"main"}), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(GemmUpTo("stage_registers"), "prefetch", {"main"}), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
