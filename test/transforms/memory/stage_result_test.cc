#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(StageResult, PutsASwizzledTileBetweenTheSumsAndTheOutput) {
  const ir::Program before = HopperUpTo("warp_groups");
  EXPECT_EQ(Diff(before, After(before, "stage_result(main, copies=tma)", kSm90a)), R"(
 assume main.seams == 0
+assume n % 4 == 0
 input A[m, k]
   shared main_b_tile[32:1, 64:32] swizzle(3, 2, 5)
+  shared C_tile[128:32, {32:1, 2:4096}] swizzle(3, 2, 5)
   for block < (m + 127) / 128 * ((n + 63) / 64) blocks {
     }
-    copy C[bm * 128 +: 128 < m, bn * 64 +: 64 < n] <- main_acc
+    acquire C_tile
+    copy C_tile <- main_acc
+    commit C_tile
+    wait C_tile
+    copy C[bm * 128 +: 128 < m, bn * 64 +: 64 < n] <- C_tile using tma.store
+    release C_tile
   }
)");
}

TEST(StageResult, KeepsTheBitsOfSlicesThatShareMemoryWithTheOperands) {
  const ir::Program program = After(FusedLora(), R"(
      tensor_cores(main) slice_epilogue(main) tile_reduction(main) tile_reduction(main, product=up)
      stage_shared(main) stage_shared(main, product=up)
      stage_registers(main) stage_registers(main, product=up) stage_result(main)
      vectorize(main, global=none) pipeline(main, stages=3))");
  EXPECT_TRUE(SameBits(Lora(), program, Ragged(ir::kTf32Even)));
  EXPECT_TRUE(SameBits(Lora(), Lowered(program), Ragged(ir::kTf32Even)));
}

ir::Program StoredBy(const std::string& copies) {
  return After(HopperUpTo("warp_groups"), "stage_result(main, copies=" + copies + R"()
      vectorize(main, global=none) specialise(main, stages=2) persist(main, blocks=1))",
               kSm90a);
}

// Runs without the wait for stores that comes at `position` in the lowered text.
absl::Status RunWithoutWait(const std::string& copies, int position, int tiles = 2) {
  const ir::Program lowered = WithoutCall(Lowered(StoredBy(copies), kSm90a), "tma.wait", position);
  return test::RunOnRandomInputs(lowered, Aligned(ir::kTf32Even, {{"m", 8}, {"n", 64 * tiles}}))
      .status();
}

TEST(StageResult, TmaStopsAtTheEdges) {
  const ir::Case values = Aligned(ir::kTf32Even, {{"m", 131}, {"n", 68}});
  for (const char* copies : {"tma", "tma_late"}) {
    EXPECT_TRUE(SameBits(Gemm(), StoredBy(copies), values));
    EXPECT_TRUE(SameBits(Gemm(), Lowered(StoredBy(copies), kSm90a), values));
    EXPECT_THAT(Assumptions(StoredBy(copies)), Contains("n % 4 == 0"));
  }
}

TEST(StageResult, TmaMustBeWaitedFor) {
  EXPECT_THAT(RunWithoutWait("tma", 0, /*tiles=*/1), FailsWith("C_tile[0] still in flight"));
}

TEST(StageResult, TmaNeedsAFenceAfterTheThreadsStores) {
  const ir::Program lowered = WithoutCall(Lowered(StoredBy("tma"), kSm90a), "fence.async", 1);
  EXPECT_THAT(test::RunOnRandomInputs(lowered, Aligned(ir::kTf32Even, {{"m", 8}, {"n", 64}})),
              FailsWith("reads C_tile[0] through the async proxy, which thread 0 wrote"));
}

TEST(StageResult, ALateStoreIsWaitedForBeforeTheNextTileAndAtTheEnd) {
  EXPECT_THAT(RunWithoutWait("tma_late", 0), FailsWith("is being read until a wait"));
  EXPECT_THAT(RunWithoutWait("tma_late", 1), FailsWith("C_tile[0] still in flight"));
}

TEST(StageResult, Refusals) {
  const ir::Program fed = GemmUpTo("stage_registers");
  EXPECT_THAT(Try(GemmUpTo("stage_shared"), "stage_result(main)"),
              FailsWith("needs stage_registers"));
  EXPECT_THAT(Try(fed, "stage_result(main) stage_result(main)"), FailsWith("already staged"));
  EXPECT_THAT(Try(fed, "vectorize(main) stage_result(main)"), FailsWith("before vectorize"));
  EXPECT_THAT(Try(fed, "stage_result(main, copies=tma)", 90), FailsWith("has no TMA"));
  EXPECT_THAT(Try(RepairUpTo("stage_shared"), "stage_result(main_repair)"),
              FailsWith("is a repair"));
  EXPECT_THAT(Try(HopperUpTo("warp_groups", 64), "stage_result(main_pack_a)", kSm90a),
              FailsWith("GEMM"));
}

TEST(StageResult, IsOfferedToTensorCores) {
  const auto offered = [](const ir::Program& program, const ir::Case& values) {
    return Offered(program, "stage_result", {"main"}, values, kSm90a);
  };
  EXPECT_THAT(offered(HopperUpTo("warp_groups"), Large(ir::kTf32Even)),
              ElementsAre("copies=tma", "", "skip"));
  EXPECT_THAT(offered(HopperUpTo("warp_groups"), Large(ir::kTf32Even, {{"n", 4097}})),
              ElementsAre("", "skip"));
  EXPECT_THAT(offered(GemmUpTo("stage_registers"), Large()), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
