#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Specialise, AddsProducersAndGivesTheCopiesToTma) {
  EXPECT_EQ(Diff(HopperUpTo("vectorize"), HopperUpTo("specialise")), R"(
 }
-kernel main warps 8 {
+kernel main warps 8 producers 4 {
   register main_acc[{8:4 lane, 2:2, 8:1 warp}, {2:1, 4:1 lane, 8:4}]
-  shared main_a_tile[{64:32, 2:2048}, 32:1] swizzle(3, 2, 5)
-  shared main_b_tile[32:1, 64:32] swizzle(3, 2, 5)
+  shared main_a_tile[{64:32, 2:2048}, 32:1] swizzle(3, 2, 5) stages 2
+  shared main_b_tile[32:1, 64:32] swizzle(3, 2, 5) stages 2
   for block < (m + 127) / 128 * ((n + 63) / 64) blocks {
       acquire main_a_tile, main_b_tile
-      copy main_a_tile x4 <- main_a_packed[bm * 128 +: 128 < m, kt * 32 +: 32 < (k + 31) / 32 * 32] x4
-      copy main_b_tile x4 <- main_b_packed[kt * 32 +: 32 < (k + 31) / 32 * 32, bn * 64 +: 64 < n] x4
+      copy main_a_tile@(kt % 2) x4 <- main_a_packed[bm * 128 +: 128 < m, kt * 32 +: 32 < (k + 31) / 32 * 32] x4 using tma.load async
+      copy main_b_tile@(kt % 2) x4 <- main_b_packed[kt * 32 +: 32 < (k + 31) / 32 * 32, bn * 64 +: 64 < n] x4 using tma.load async
       commit main_a_tile, main_b_tile
       wait main_a_tile, main_b_tile
-      matmul main_acc += main_a_tile, main_b_tile order main packed using wgmma.m64n64k8.tf32
+      matmul main_acc += main_a_tile@(kt % 2), main_b_tile@(kt % 2) order main packed using wgmma.m64n64k8.tf32
       await main_acc
)");
}

TEST(Specialise, KeepsTheBitsWithMoreTilesThanStages) {
  const ir::Case values = Ragged(ir::kTf32Even, {{"m", 131}, {"k", 140}});
  EXPECT_TRUE(SameBits(Gemm(), HopperUpTo("specialise"), values));
  EXPECT_TRUE(SameBits(Gemm(), Lowered(HopperUpTo("specialise"), kSm90a), values));
}

constexpr char kFourWarpsOfFma[] = R"(tile_blocks(main, m=64, n=32) tile_warps(main, m=16, n=32)
    tile_threads(main, m=4, n=4) split_chains(main, total=shared) tile_reduction(main, k=8)
    stage_shared(main) stage_registers(main))";

TEST(Specialise, LaterLayoutsThatTmaCannotMakeAreRefused) {
  const ir::Program staged = After(Gemm(), R"(tile_blocks(main, m=64, n=32)
      tile_warps(main, m=16, n=32) tile_threads(main, m=4, n=4) tile_reduction(main, k=8)
      stage_shared(main) stage_registers(main) vectorize(main))");
  const ir::Program fed = After(staged, "specialise(main, stages=3)", kSm90a);
  EXPECT_TRUE(absl::IsFailedPrecondition(Try(fed, "pad(main, a=4)", kSm90a).status()));
  EXPECT_TRUE(absl::IsFailedPrecondition(Try(fed, "swizzle(main, a=4)", kSm90a).status()));
}

TEST(Specialise, ProducersCopyByThemselvesFromAnyChainsStart) {
  const ir::Program program =
      After(After(Gemm(), kFourWarpsOfFma),
            "specialise(main, stages=3, copies=async) peel_edges(main)", kSm90a);
  const ir::Case values = WithChains(Ragged(ir::kFma, {{"m", 70}}), "main", {0, 13, 30});
  EXPECT_TRUE(SameBits(Gemm(), program, values));
  EXPECT_TRUE(SameBits(Gemm(), Lowered(program, kSm90a), values));
}

// With a tolerance that leaves a few marks in most columns.
ir::Program SpecialisedRepair(const std::string& chains, const std::string& global,
                              const std::string& copies) {
  return After(OpenFusedLora(),
               R"(split_precision(main, rtol=20000, atol=1) repair(main)
                  tile_blocks(main_repair, m=256, n=128) deal_columns(main_repair))" +
                   chains +
                   R"(tile_reduction(main_repair, k=32) tile_reduction(main_repair, product=up)
                      stage_shared(main_repair) stage_shared(main_repair, product=up)
                      vectorize(main_repair, global=)" +
                   global + ") stagger(main_repair) specialise(main_repair, stages=3, copies=" +
                   copies + ")",
               kSm90a);
}

TEST(Specialise, FeedsAStaggeredRepair) {
  const ir::Program open = WithoutForecast(
      After(OpenFusedLora(), "split_precision(main, rtol=20000, atol=1) repair(main)"));
  const auto expect_same_bits = [&](const ir::Program& repair, const ir::Case& values) {
    EXPECT_TRUE(SameBits(open, WithoutForecast(repair), values));
    ir::Program lowered = WithLowered(WithoutForecast(repair), "main_repair", kSm90a);
    lowered.steps.pop_back();  // The exact step would hide a repair that gives up.
    EXPECT_TRUE(SameBits(open, lowered, values));
  };
  expect_same_bits(SpecialisedRepair("", "all", "tma"), Aligned(ir::kFma, {{"k", 132}}));
  expect_same_bits(SpecialisedRepair("split_chains(main_repair, total=registers)", "none", "async"),
                   WithChains(Ragged(ir::kFma, {{"k", 131}}), "main", {0, 50}));
}

TEST(Specialise, Refusals) {
  const auto refusal = [](const ir::Program& program, const std::string& trace) {
    return Try(program, trace, kSm90a);
  };
  const ir::Program fma = After(Gemm(), kFourWarpsOfFma);
  EXPECT_THAT(Try(fma, "specialise(main)", 90), FailsWith("sm_90 cannot specialise warps"));
  EXPECT_THAT(refusal(fma, "specialise(main)"),
              FailsWith("needs `A` to be copied in vectors of 4"));
  EXPECT_THAT(refusal(fma, "vectorize(main) specialise(main)"),
              FailsWith("cannot stop at `main_end`, inside `A`"));
  EXPECT_THAT(refusal(fma, "pipeline(main) specialise(main)"),
              FailsWith("must come before pipeline"));
  EXPECT_THAT(refusal(fma, "specialise(main, stages=1)"), FailsWith("at least 2 stages"));
  EXPECT_THAT(refusal(GemmUpTo("stage_registers"), "specialise(main)"),
              FailsWith("must come in fours"));
  EXPECT_THAT(refusal(HopperUpTo("stage_shared"), "specialise(main)"),
              FailsWith("needs stage_registers first, or warp_groups"));
  EXPECT_THAT(refusal(HopperUpTo("vectorize"), "specialise(main, copies=async)"),
              FailsWith("only TMA"));
  EXPECT_THAT(refusal(HopperUpTo("vectorize"), "specialise(main, stages=10)"),
              FailsWith("bytes of shared memory; sm_90a allows 232448"));
  for (const char* move : {"specialise(main)", "pipeline(main)", "occupy(main)"}) {
    EXPECT_THAT(refusal(HopperUpTo("specialise"), move), FailsWith("producers")) << move;
  }
}

TEST(Specialise, IsOfferedToWarpGroupsButNotToFmas) {
  EXPECT_THAT(
      Offered(HopperUpTo("vectorize"), "specialise", {"main"}, Large(ir::kTf32Even), kSm90a),
      ElementsAre("stages=3", "stages=4", "stages=6"));
  EXPECT_THAT(Offered(After(Gemm(), kFourWarpsOfFma), "specialise", {"main"}, Large(), kSm90a),
              IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
