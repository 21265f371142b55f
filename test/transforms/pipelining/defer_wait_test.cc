#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program Deferred() { return After(HopperUpTo("specialise"), "defer_wait(main)", kSm90a); }

TEST(DeferWait, WaitsForThePreviousTileAndReleasesThat) {
  EXPECT_EQ(Diff(HopperUpTo("specialise"), Deferred()), R"(
       matmul main_acc += main_a_tile@(kt % 2), main_b_tile@(kt % 2) order main packed using wgmma.m64n64k8.tf32
-      await main_acc
+      await main_acc pending 1
+      if 0 < kt {
+        release main_a_tile, main_b_tile
+      }
+    }
+    await main_acc
+    if 0 < (k + 31) / 32 {
       release main_a_tile, main_b_tile
)");
}

TEST(DeferWait, KeepsTheBitsWithOneTileAndWithMoreThanStages) {
  const ir::Program lowered = Lowered(Deferred(), kSm90a);
  EXPECT_THAT(ir::ToString(lowered), Not(HasSubstr("barrier.meet")));
  for (const int k : {5, 140}) {
    EXPECT_TRUE(SameBits(Gemm(), lowered, Ragged(ir::kTf32Even, {{"m", 131}, {"k", k}})));
  }
}

TEST(DeferWait, ARingRunsOnThroughEmptyRunsAndPersistentBlocks) {
  const ir::Program program = After(Gemm(), R"(pack_operands(main, a=k, b=k, rounding=even)
      tile_blocks(main_pack_a, m=32, n=32) tile_warps(main_pack_a, m=32, n=32)
      tile_blocks(main_pack_b, m=32, n=32) tile_warps(main_pack_b, m=32, n=32)
      tile_blocks(main, m=128, n=64) walk_blocks(main) tile_warps(main, m=32, n=64)
      tensor_cores(main) split_chains(main, seams=yes) align_runs(main) tile_reduction(main, k=32)
      stage_shared(main, b=k) warp_groups(main) vectorize(main, global=none)
      specialise(main, stages=2) defer_wait(main) persist(main, blocks=1))",
                                    kSm90a);
  const ir::Case values =
      WithChains(Ragged(ir::kTf32Even, {{"m", 131}, {"k", 140}}), "main", {0, 72}, {0, 76});
  EXPECT_TRUE(SameBits(Gemm(), Lowered(program, kSm90a), values));
}

TEST(DeferWait, BothWaitsAreNeeded) {
  const auto without = [](int nth) {
    return test::RunOnRandomInputs(WithoutCall(Lowered(Deferred(), kSm90a), "wgmma.wait", nth),
                                   Ragged(ir::kTf32Even, {{"k", 140}}));
  };
  EXPECT_THAT(without(0), FailsWith("is being read until a wait"));
  EXPECT_THAT(without(1), FailsWith("still in flight"));
}

TEST(DeferWait, Refusals) {
  const auto refusal = [](const ir::Program& program, const std::string& before = "") {
    return Try(program, before + " defer_wait(main)", kSm90a);
  };
  EXPECT_THAT(refusal(GemmUpTo("pipeline")), FailsWith("needs warp_groups first"));
  EXPECT_THAT(refusal(HopperUpTo("vectorize")), FailsWith("needs specialise first"));
  EXPECT_THAT(refusal(Deferred()), FailsWith("already deferred"));
  EXPECT_THAT(refusal(HopperUpTo("warp_groups"), "stage_registers(main)"),
              FailsWith("registers that are being read"));
}

}  // namespace
}  // namespace lora::transforms
