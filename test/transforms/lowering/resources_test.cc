#include "transforms/lowering/resources.h"

#include "ir/launch.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program WithTwoRings(const std::string& total) {
  return After(FusedLora(), "tile_threads(main, m=8, n=4) split_chains(main, total=" + total + R"()
      tile_reduction(main, k=8) stage_shared(main) stage_registers(main) pipeline(main, stages=3)
      tile_reduction(main, product=up, k=8) stage_shared(main, product=up)
      stage_registers(main, product=up))");
}

std::map<std::string, int64_t> SharedOffsets(const ir::Program& program) {
  std::map<std::string, int64_t> offsets;
  for (const ir::Buffer& buffer : PlanSharedMemory(program.steps.back()).buffers) {
    if (buffer.byte_offset) offsets[buffer.name] = *buffer.byte_offset;
  }
  return offsets;
}

using testing::Pair;

TEST(Resources, RingsThatAreNeverInUseTogetherShareMemory) {
  EXPECT_THAT(SharedOffsets(WithTwoRings("global")),
              ElementsAre(Pair("main_a_tile", 0), Pair("main_b_tile", 3072), Pair("up_a_tile", 0),
                          Pair("up_b_tile", 1024)));
  EXPECT_EQ(ir::SharedBytes(PlanSharedMemory(WithTwoRings("global").steps.back())), 6144);
}

TEST(Resources, ABufferOutsideAnyRingSharesWithNone) {
  const ir::Program program = WithTwoRings("shared");
  EXPECT_THAT(SharedOffsets(program),
              ElementsAre(Pair("main_a_tile", 4096), Pair("main_b_tile", 7168),
                          Pair("main_total", 0), Pair("up_a_tile", 4096), Pair("up_b_tile", 5120)));
  EXPECT_TRUE(SameBits(Lora(), Lowered(program), WithChains(Ragged(), "main", {0, 20})));
}

TEST(Resources, SharedMemoryMayBeFilledButNotExceeded) {
  const ir::Program before = GemmUpTo("stage_registers");  // A stage takes 2 KiB.
  EXPECT_THAT(Try(before, "pipeline(main, stages=32)", 75), IsOk());
  EXPECT_THAT(Try(before, "pipeline(main, stages=33)", 75),
              FailsWith("needs 67584 bytes of shared memory; sm_75 allows 65536"));
}

TEST(Resources, ThreadsAndRegistersAreLimited) {
  EXPECT_THAT(Try(Gemm(), "tile_blocks(main) tile_warps(main, m=16, n=16)"),
              FailsWith("needs 2048 threads; a block allows 1024"));
  EXPECT_THAT(Try(Gemm(), "tile_blocks(main) tile_warps(main, m=64, n=128)"),
              FailsWith("needs 280 registers; a thread has 255"));
}

}  // namespace
}  // namespace lora::transforms
