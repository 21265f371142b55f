#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Persist, LoopsOverTheTilesOfEachBlock) {
  const ir::Program before =
      After(Biased(), "tile_blocks(sum, m=32, n=32) walk_blocks(sum) tile_warps(sum, m=32, n=32)");
  EXPECT_THAT(ir::ToString(After(before, "persist(sum, blocks=3)")), HasSubstr(R"(
  for first_block < min((m + 31) / 32 * ((n + 31) / 32), 3) blocks {
    for wave < ((m + 31) / 32 * ((n + 31) / 32) - first_block + 2) / 3 waves {
      let block = first_block + wave * 3
      let group_top = block / ((n + 31) / 32 * 8) * 8
)"));
}

TEST(Persist, KeepsTheBitsWhileTheRingRunsOnFromTileToTile) {
  // Three tiles of k go round two stages, so every other tile starts at the second.
  const ir::Case values = Ragged(ir::kTf32Even, {{"m", 131}, {"n", 133}, {"k", 75}});
  for (const char* move : {"persist(main, blocks=1)", "persist(main, blocks=4)", "persist(main)"}) {
    const ir::Program program = After(HopperUpTo("specialise"), move, kSm90a);
    EXPECT_TRUE(SameBits(Gemm(), program, values));
    EXPECT_TRUE(SameBits(Gemm(), Lowered(program, kSm90a), values));
  }
}

TEST(Persist, KeepsTheBitsOfAPipelinedKernel) {
  const ir::Program program =
      After(GemmUpTo("pipeline"), "walk_blocks(main) persist(main, blocks=3)");
  EXPECT_TRUE(SameBits(Gemm(), Lowered(program)));
}

TEST(Persist, TestsAFlagOnceButCannotSkipSingleTiles) {
  const ir::Program predicted = After(Gemm(), R"(split_precision(main) predict(main)
      tile_blocks(main_split_a, m=32, n=32) walk_blocks(main_split_a) tile_warps(main_split_a, m=32, n=32)
      tile_blocks(main) walk_blocks(main) tile_warps(main))");
  const ir::Program persistent = After(predicted, "persist(main_split_a, blocks=1)");
  EXPECT_THAT(ir::ToString(persistent),
              testing::ContainsRegex("only where main_enabled[^\n]*\n *for wave"));
  EXPECT_TRUE(SameBits(predicted, persistent));
  EXPECT_THAT(Try(predicted, "persist(main)"), FailsWith("`main_flagged` masks single tiles"));
}

TEST(Persist, Refusals) {
  EXPECT_THAT(Try(GemmUpTo("pipeline"), "persist(main)"), FailsWith("needs walk_blocks first"));
  const ir::Program walked = After(GemmUpTo("pipeline"), "walk_blocks(main)");
  EXPECT_THAT(Try(walked, "persist(main, blocks=0)"), FailsWith("at least one block"));
  EXPECT_THAT(Try(walked, "persist(main) persist(main)"), FailsWith("already persistent"));
  EXPECT_THAT(Try(walked, "persist(main) walk_blocks(main)"), FailsWith("already chosen"));
}

TEST(Persist, IsOfferedToKernelsWithProducers) {
  const ir::Case values = Large(ir::kTf32Even);
  EXPECT_THAT(Offered(HopperUpTo("specialise"), "persist", {"main"}, values, kSm90a),
              ElementsAre("blocks=132", "skip"));
  EXPECT_THAT(Offered(HopperUpTo("vectorize"), "persist", {"main"}, values, kSm90a), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
