#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Pipeline, CopiesLaterTilesAsynchronously) {
  const ir::Program before = GemmUpTo("stage_registers");
  EXPECT_EQ(Diff(before, After(before, "pipeline(main, stages=3)")), R"(
   register main_acc[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, {4:1, 8:2 lane}]
-  shared main_a_tile[32, 8]
-  shared main_b_tile[8, 32]
+  shared main_a_tile[32, 8] stages 3
+  shared main_b_tile[8, 32] stages 3
   register main_a[{4:1, 2:1 lane, 2:16 lane, 2:1 warp}, {}]
       zero main_acc
+      acquire main_a_tile, main_b_tile
+      for stage < 2 unrolled {
+        if stage < (k + 7) / 8 {
+          copy main_a_tile@(stage % 3) <- A[bm * 32 +: 32 < m, stage * 8 +: 8 < k] async
+          copy main_b_tile@(stage % 3) <- B[stage * 8 +: 8 < k, bn * 32 +: 32 < n] async
+        }
+        commit main_a_tile, main_b_tile
+      }
       for kt < (k + 7) / 8 {
+        wait main_a_tile, main_b_tile pending 1
         acquire main_a_tile, main_b_tile
-        copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k]
-        copy main_b_tile <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n]
-        commit main_a_tile, main_b_tile
-        wait main_a_tile, main_b_tile
+        if kt + 2 < (k + 7) / 8 {
+          copy main_a_tile@((kt + 2) % 3) <- A[bm * 32 +: 32 < m, (kt + 2) * 8 +: 8 < k] async
+          copy main_b_tile@((kt + 2) % 3) <- B[(kt + 2) * 8 +: 8 < k, bn * 32 +: 32 < n] async
+        }
         for kk < 8 {
-          copy main_a <- main_a_tile[0 +: 32, kk +: 1]
-          copy main_b <- main_b_tile[kk +: 1, 0 +: 32]
+          copy main_a <- main_a_tile@(kt % 3)[0 +: 32, kk +: 1]
+          copy main_b <- main_b_tile@(kt % 3)[kk +: 1, 0 +: 32]
           matmul main_acc += main_a, main_b order main using fma
         }
+        commit main_a_tile, main_b_tile
         release main_a_tile, main_b_tile
)");
}

TEST(Pipeline, RelaysThroughRegistersOnRequestOrWithoutAsynchronousCopies) {
  const ir::Program before = GemmUpTo("stage_registers");
  const ir::Program after = After(before, "pipeline(main, stages=2, copies=registers)");
  EXPECT_EQ(Diff(before, after), R"(
   register main_acc[{4:4, 2:1 lane, 2:16 lane, 2:1 warp}, {4:1, 8:2 lane}]
-  shared main_a_tile[32, 8]
-  shared main_b_tile[8, 32]
+  shared main_a_tile[32, 8] stages 2
+  shared main_b_tile[8, 32] stages 2
   register main_a[{4:1, 2:1 lane, 2:16 lane, 2:1 warp}, {}]
   register main_b[{}, {4:1, 8:2 lane}]
+  register main_a_tile_relay[{4:8 lane, 2:1 warp, 4:1}, 8:1 lane]
+  register main_b_tile_relay[{2:1 warp, 4:1}, 32:1 lane]
   for bm < (m + 31) / 32 blocks {
       zero main_acc
-      for kt < (k + 7) / 8 {
-        acquire main_a_tile, main_b_tile
-        copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 8 +: 8 < k]
-        copy main_b_tile <- B[kt * 8 +: 8 < k, bn * 32 +: 32 < n]
+      acquire main_a_tile, main_b_tile
+      for stage < 1 unrolled {
+        if stage < (k + 7) / 8 {
+          copy main_a_tile_relay <- A[bm * 32 +: 32 < m, stage * 8 +: 8 < k]
+          copy main_b_tile_relay <- B[stage * 8 +: 8 < k, bn * 32 +: 32 < n]
+          copy main_a_tile@(stage % 2) <- main_a_tile_relay
+          copy main_b_tile@(stage % 2) <- main_b_tile_relay
+        }
         commit main_a_tile, main_b_tile
+      }
+      for kt < (k + 7) / 8 {
         wait main_a_tile, main_b_tile
+        acquire main_a_tile, main_b_tile
+        if kt + 1 < (k + 7) / 8 {
+          copy main_a_tile_relay <- A[bm * 32 +: 32 < m, (kt + 1) * 8 +: 8 < k]
+          copy main_b_tile_relay <- B[(kt + 1) * 8 +: 8 < k, bn * 32 +: 32 < n]
+        }
         for kk < 8 {
-          copy main_a <- main_a_tile[0 +: 32, kk +: 1]
-          copy main_b <- main_b_tile[kk +: 1, 0 +: 32]
+          copy main_a <- main_a_tile@(kt % 2)[0 +: 32, kk +: 1]
+          copy main_b <- main_b_tile@(kt % 2)[kk +: 1, 0 +: 32]
           matmul main_acc += main_a, main_b order main using fma
         }
+        if kt + 1 < (k + 7) / 8 {
+          copy main_a_tile@((kt + 1) % 2) <- main_a_tile_relay
+          copy main_b_tile@((kt + 1) % 2) <- main_b_tile_relay
+        }
+        commit main_a_tile, main_b_tile
         release main_a_tile, main_b_tile
)");
  EXPECT_EQ(After(before, "pipeline(main, stages=2)", 75), after);
}

TEST(Pipeline, RelaysOnlyTheCopyThatChangesItsWidth) {
  const ir::Program after = After(GemmUpTo("tile_reduction"), R"(
      stage_shared(main, a=m) stage_registers(main) vectorize(main) pipeline(main, stages=3))");
  EXPECT_THAT(ir::ToString(after), HasSubstr("main_a_tile_relay"));
  EXPECT_THAT(ir::ToString(after), Not(HasSubstr("main_b_tile_relay")));
  EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Aligned()));
}

TEST(Pipeline, KeepsTheBitsWithFewerOrMoreTilesThanStages) {
  for (const std::string arguments :
       {"stages=2", "stages=4", "stages=2, copies=registers", "stages=3, copies=registers"}) {
    const ir::Program after =
        After(GemmUpTo("stage_registers"), "pipeline(main, " + arguments + ")");
    for (const int k : {1, 16, 43}) {
      EXPECT_TRUE(SameBits(Gemm(), after, Ragged(ir::kFma, {{"k", k}})));
      EXPECT_TRUE(SameBits(Gemm(), Lowered(after), Ragged(ir::kFma, {{"k", k}})));
    }
  }
}

TEST(Pipeline, Refuses) {
  const ir::Program before = GemmUpTo("stage_registers");
  EXPECT_THAT(Try(GemmUpTo("tile_reduction"), "pipeline(main)"),
              FailsWith("needs stage_shared first"));
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "pipeline(main)"),
              FailsWith("needs stage_registers first"));
  EXPECT_THAT(Try(before, "pipeline(main, stages=1)"), FailsWith("at least 2 stages"));
  EXPECT_THAT(Try(before, "peel_edges(main) pipeline(main)"),
              FailsWith("must come before peel_edges"));
  EXPECT_THAT(Try(GemmUpTo("pipeline"), "pipeline(main)"), FailsWith("already pipelined"));
  EXPECT_THAT(Try(before, "pipeline(main, stages=50)"),
              FailsWith("needs 102400 bytes of shared memory; sm_86 allows 101376"));
}

TEST(Pipeline, OffersDeepRingsOnlyWithAsynchronousCopies) {
  const ir::Program before = GemmUpTo("stage_registers");
  EXPECT_THAT(Offered(before, "pipeline", {"main"}),
              IsSupersetOf({"stages=2", "stages=3", "stages=2, copies=registers", "skip"}));
  EXPECT_THAT(Offered(before, "pipeline", {"main"}, Large(), 75),
              ElementsAre("stages=2, copies=registers", "skip"));
  EXPECT_THAT(Offered(before, "pipeline", {"main"}, Large(ir::kFma, {{"k", 16}})), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
