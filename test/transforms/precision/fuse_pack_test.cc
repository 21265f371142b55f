#include "absl/strings/str_cat.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

constexpr char kGroupsWithRegisters[] =
    R"( tile_warps(main_fast, m=16, n=64) tensor_cores(main_fast)
    tile_reduction(main_fast, k=64) stage_shared(main_fast, b=k) warp_groups(main_fast)
    stage_registers(main_fast) )";

constexpr char kWarpsWithRegisters[] = R"( tile_blocks(main_fast, m=32, n=32)
    tile_warps(main_fast, m=16, n=32) tensor_cores(main_fast) tile_reduction(main_fast, k=32)
    stage_shared(main_fast) stage_registers(main_fast) )";

TEST(FusePack, FetchesTheOperandItselfAndPacksItInRegisters) {
  const ir::Program before = After(SplitLinear("form=tf32x3, interval=16"), kWarpsWithRegisters);
  EXPECT_EQ(Diff(before, After(before, "fuse_pack(main_fast)")), R"(
 scratch main_col_max[1:0, n:1]
-scratch main_a_parts[m, (k + 31) / 32 * 32]
 scratch main_b_parts[(k + 31) / 32 * 32, (n + 31) / 32 * 32]
 }
-step main_split_a {
-  copy main_a_parts <- A[0 +: m < m, 0 +: (k + 31) / 32 * 32 < k]
-}
 step main_split_b {
         acquire main_a_tile, main_b_tile
-        copy main_a_tile <- main_a_parts[bm * 32 +: 32 < m, kt * 32 +: 32 < (k + 31) / 32 * 32]
+        copy main_a_tile <- A[bm * 32 +: 32 < m, kt * 32 +: 32 < k]
         copy main_b_tile <- main_b_parts[kt * 32 +: 32 < (k + 31) / 32 * 32, bn * 32 +: 32 < (n + 31) / 32 * 32]
)");
}

TEST(FusePack, KeepsTheBitsOnHopperForEitherOperandAndInSlices) {
  const ir::Case values = Aligned(ir::kFma, {{"m", 20}, {"n", 70}, {"k", 140}});
  for (const char* start : {
           "tile_blocks(main_fast, m=64, n=64) tile_blocks(main_split_a, m=8, n=256)",
           "transpose(main_fast) tile_blocks(main_fast, m=128, n=64)",
           "transpose(main_fast) tile_split_k(main_fast, m=64, n=64)",
       }) {
    const ir::Program before =
        After(SplitLinear(), absl::StrCat(start, kGroupsWithRegisters), kSm90a);
    const ir::Program fused = After(before, "fuse_pack(main_fast)", kSm90a);
    EXPECT_EQ(fused.steps.size() + 1, before.steps.size());
    EXPECT_EQ(fused.scratch.size() + 1, before.scratch.size());
    EXPECT_TRUE(SameBits(before, fused, values)) << start;
    const ir::Program scheduled =
        After(fused, "vectorize(main_fast) specialise(main_fast, stages=2)", kSm90a);
    EXPECT_TRUE(SameBits(before, Lowered(scheduled, kSm90a), values)) << start;
  }
}

TEST(FusePack, KeepsTheBitsOfMmaSyncAtAnySize) {
  const ir::Program before = After(SplitLinear("interval=16"), kWarpsWithRegisters);
  const ir::Program scheduled = After(before, R"(fuse_pack(main_fast) swizzle(main_fast, a=4)
      pipeline(main_fast, stages=3) peel_edges(main_fast) unroll(main_fast))");
  EXPECT_TRUE(SameBits(before, Lowered(scheduled), Ragged(ir::kFma, {{"k", 101}})));
  EXPECT_THAT(Try(scheduled, "prefetch(main_fast)"), FailsWith("computed as it is loaded"));
}

TEST(FusePack, IsLikeliestForTheWeightOfFewRows) {
  const auto likeliest = [](int m, int k) {
    return Likeliest(SplitLinear(), Large(ir::kFma, {{"m", m}, {"n", 16384}, {"k", k}}), kSm90a,
                     {.by_norm = true});
  };
  EXPECT_THAT(likeliest(128, 16384),
              testing::AllOf(HasSubstr("transpose"), HasSubstr("fuse_pack")));
  EXPECT_THAT(likeliest(4096, 16384), Not(HasSubstr("fuse_pack")));
  EXPECT_THAT(likeliest(128, 16383), Not(HasSubstr("fuse_pack")));  // TMA could not fetch it.
}

TEST(FusePack, Refuses) {
  const auto fuse = [](const ir::Program& program, const std::string& more = "") {
    return Try(program, absl::StrCat(kWarpsWithRegisters, more, " fuse_pack(main_fast)"));
  };
  EXPECT_THAT(fuse(SplitLinear("form=f16")), FailsWith("do not take the room of their terms"));
  EXPECT_THAT(fuse(SplitLinear("b=k"), "vectorize(main_fast)"), FailsWith("right after"));
  EXPECT_THAT(fuse(SplitLinear("b=k"), "fuse_pack(main_fast)"), FailsWith("right after"));
  EXPECT_THAT(fuse(After(Gemm(), "split_precision(main) predict(main)")),
              FailsWith("does not go straight from one packing step"));
  EXPECT_THAT(Try(GemmUpTo("stage_registers"), "fuse_pack(main)"), FailsWith("not split"));
  EXPECT_THAT(Try(SplitLinear(), "tile_blocks(main_fast) fuse_pack(main_fast)"),
              FailsWith("needs stage_registers"));
}

}  // namespace
}  // namespace lora::transforms
