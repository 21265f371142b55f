#include "transforms/lowering/lower.h"

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Lower, GivesOpenStepsToTheLibrary) {
  EXPECT_EQ(Lowered(Lora()), After(Lora(), "library(down) library(main) library(up) library(sum)"));
}

TEST(Lower, AssumesThatIndicesAndTheGridFit) {
  const ir::Program lowered = Lowered(GemmUpTo("pipeline"));
  EXPECT_THAT(Assumptions(lowered),
              IsSupersetOf({"m * k <= 1073741824", "k * n <= 1073741824", "m * n <= 1073741824",
                            "(m + 31) / 32 <= 65535"}));
  EXPECT_THAT(Assumptions(Lowered(After(GemmUpTo("pipeline"), "walk_blocks(main)"))),
              Not(Contains(HasSubstr("65535"))));
}

TEST(Lower, NamesThePassThatAKernelLacks) {
  const auto lower = [](const ir::Program& program) { return Lower(program, Sm(86)); };
  EXPECT_THAT(lower(After(Lora(), "fuse(up)")), FailsWith("`up` still needs tile_blocks"));
  EXPECT_THAT(lower(GemmUpTo("tile_blocks")), FailsWith("`main` still needs tile_warps"));
  EXPECT_THAT(lower(GemmUpTo("tile_warps")), FailsWith("needs tile_threads or tensor_cores"));
  EXPECT_THAT(lower(After(FusedLora(), R"(
                  tile_threads(main, m=8, n=4) tile_reduction(main) stage_registers(main))")),
              FailsWith("needs tile_reduction for the GEMM `up`"));
}

TEST(Lower, RefusesWhatTheTargetLacks) {
  EXPECT_THAT(Lower(GemmUpTo("pipeline"), Sm(75)), FailsWith("`main` needs sm_80, not sm_75"));
  EXPECT_THAT(Lower(After(GemmUpTo("stage_registers"), "pipeline(main, stages=60)", 90), Sm(86)),
              FailsWith("needs 122880 bytes of shared memory"));
}

TEST(Lower, RefusesATileThatLanesCannotShare) {
  EXPECT_THAT(Lower(After(Lora(), "tile_blocks(sum, m=3, n=5) tile_warps(sum, m=3, n=5)"), Sm(86)),
              FailsWith("cannot distribute a tile of `WX` with 3 lines of 5 accesses to 32 lanes"));
}

}  // namespace
}  // namespace lora::transforms
