#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program WithEightWarps() {
  return After(Gemm(), "tile_blocks(main, m=128, n=128) tile_warps(main, m=32, n=64)");
}

TEST(Occupy, AsksForResidentBlocks) {
  const ir::Program after = After(WithEightWarps(), "occupy(main, blocks=2)");
  EXPECT_EQ(Diff(WithEightWarps(), after), R"(
 output C[m, n]
-kernel main warps 8 {
+kernel main warps 8 resident 2 {
   register main_acc[{32:64, 4:2 warp}, {64:1, 2:1 warp}]
)");
  EXPECT_TRUE(SameBits(Gemm(), after));
}

TEST(Occupy, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_blocks"), "occupy(main)"), FailsWith("needs tile_warps first"));
  EXPECT_THAT(Try(WithEightWarps(), "occupy(main, blocks=0)"), FailsWith("at least one block"));
  EXPECT_THAT(Try(WithEightWarps(), "occupy(main, blocks=3)"),
              FailsWith("an SM of sm_86 holds 2 blocks of 256 threads with 88 registers"));
}

TEST(Occupy, IsOfferedWhereItLimitsRegistersAndCanBeMet) {
  EXPECT_THAT(Offered(WithEightWarps(), "occupy", {"main"}), ElementsAre("blocks=2", "skip"));
  EXPECT_THAT(Offered(GemmUpTo("tile_warps"), "occupy", {"main"}), IsEmpty());
}

TEST(Occupy, IsNotOfferedWithoutAGemm) {
  const ir::Program sum =
      After(Lora(), "tile_blocks(sum, m=64, n=128) tile_warps(sum, m=32, n=32)");
  EXPECT_THAT(Offered(sum, "occupy", {"sum"}), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
