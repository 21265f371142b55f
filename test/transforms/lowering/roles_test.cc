#include "test/transforms/fixture.h"
#include "transforms/lowering/lower.h"

namespace lora::transforms {
namespace {

// Two groups of consumers, and a ring that is gone round more than once.
class Roles : public testing::Test {
 protected:
  // The kernel's run without its `nth` call of `instruction`, counted from 0.
  absl::Status Without(const std::string& instruction, int nth) const {
    const ir::Program program = WithoutCall(lowered_, instruction, nth);
    return test::RunOnRandomInputs(program, Ragged(ir::kTf32Even, {{"k", 140}})).status();
  }

  const ir::Program lowered_ = Lowered(HopperUpTo("specialise"), kSm90a);
};

TEST_F(Roles, PartProducersFromConsumers) {
  const std::string text = ir::ToString(lowered_.steps.back());
  EXPECT_THAT(text, HasSubstr(R"(
      if 8 <= warp roles {
        registers.give(40)
        if thread == 256 {
          for kt < (k + 31) / 32 {
            let fill_iteration = acquired[0]
            let fill_stage = fill_iteration % kStages
            acquired[0] = uint(fill_iteration + 1)
            mbarrier.wait(empty[fill_stage * 2], (fill_iteration / kStages + 1) % 2)
            mbarrier.expect(full[fill_stage * 2], kStageBytes)
)"));
  EXPECT_THAT(text, HasSubstr(R"(
      } else {
        registers.take(232)
)"));
}

TEST_F(Roles, NeedEveryWaitAndEverySignal) {
  EXPECT_THAT(Without("none", 0), IsOk());
  EXPECT_THAT(Without("mbarrier.init", 0), FailsWith("which is not initialised"));
  EXPECT_THAT(Without("barrier", 0), FailsWith("which thread 0 wrote with no barrier between"));
  EXPECT_THAT(Without("mbarrier.wait", 0), FailsWith("race in shared memory: thread 256 writes"));
  EXPECT_THAT(Without("mbarrier.wait", 1),
              FailsWith("which a copy wrote, with no wait at its mbarrier"));
  EXPECT_THAT(Without("mbarrier.expect", 0), FailsWith("deadlock"));
  EXPECT_THAT(Without("tma.load", 1), FailsWith("deadlock"));
  EXPECT_THAT(Without("mbarrier.arrive", 0), FailsWith("deadlock"));
  EXPECT_THAT(Without("wgmma.wait", 0), FailsWith("is being read until a wait"));
}

TEST_F(Roles, FenceAStageOnlyIfThreadsReadIt) {
  const ir::Program by_threads = Lowered(After(Gemm(), R"(
      tile_blocks(main, m=64, n=32) tile_warps(main, m=16, n=32) tile_threads(main, m=4, n=4)
      tile_reduction(main, k=32) stage_shared(main) stage_registers(main) vectorize(main)
      specialise(main, stages=2))",
                                               kSm90a),
                                         kSm90a);
  const ir::Case values = Aligned(ir::kFma, {{"k", 140}});
  EXPECT_TRUE(SameBits(Gemm(), by_threads, values));
  // The first fence follows the mbarriers' initialisation.
  EXPECT_THAT(test::RunOnRandomInputs(WithoutCall(by_threads, "fence.async", 1), values),
              FailsWith("no proxy fence: thread 128 writes main_a_tile[0]"));
  EXPECT_THAT(ir::ToString(WithoutCall(lowered_, "fence.async", 0)),
              testing::Not(HasSubstr("fence.async")));
}

TEST_F(Roles, MakeTheTurnPassItOnAndTakeItAway) {
  EXPECT_THAT(Without("barrier.signal", 0), FailsWith("deadlock"));
  EXPECT_THAT(Without("barrier.signal", 1), FailsWith("deadlock"));
  EXPECT_THAT(Without("barrier.meet", 1), FailsWith("exits with threads counted in at barrier 2"));
}

TEST_F(Roles, AreNeededByWarpGroupsAndNeedTheirTarget) {
  EXPECT_THAT(Lower(HopperUpTo("vectorize"), Sm(kSm90a)),
              FailsWith("`main` still needs specialise"));
  EXPECT_THAT(Lower(HopperUpTo("specialise"), Sm(90)), FailsWith("`main` needs sm_90a, not sm_90"));
}

}  // namespace
}  // namespace lora::transforms
