#include "profiler/model/dry_run.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/walk.h"
#include "test/profiler/programs.h"

namespace lora::profiler {
namespace {

using test::Lowered;
using test::Must;
using test::SplitPlan;
using testing::ElementsAre;
using testing::HasSubstr;

DryRun DryRunOf(const ir::Program& lowered, MathMode mode = MathMode::kFp32) {
  constexpr int64_t kD = 4096;
  const ir::Problem problem = ir::LoraProblem();
  const ir::Case full = Must(AssumedCase(problem, kD, mode, test::Sm86()));
  return Must(RunDry(problem, lowered, Must(Shrink(problem, lowered, kD, full)), kD,
                     /*families=*/2, /*seed=*/1));
}

// The fast path leaves out the GEMMs of a high part and a low one.
ir::Program WithoutCrossTerms(ir::Program lowered) {
  for (ir::Step& step : lowered.steps) {
    ir::ForEach<ir::For>(step.body, [](ir::For& loop) {
      const auto first = std::ranges::find_if(loop.body, [](const ir::Stmt& stmt) {
        return stmt.As<ir::Call>() && stmt.As<ir::Call>()->instruction == "mma.m16n8k16.f16";
      });
      if (first != loop.body.end()) loop.body.erase(first, first + 2);
    });
  }
  return lowered;
}

TEST(DryRunTest, PassesEachFormAndSeesThePathThatEachFamilyTakes) {
  const MaskShares exact = {{"main_flagged", 1}, {"main_enabled", 0}};
  const MaskShares fast = {{"main_flagged", 0}, {"main_enabled", 1}};
  for (const std::string form : {"f16x3", "i8x6", "tf32x3", "f16, rounding=away"}) {
    const bool tf32 = form.ends_with("away");
    SCOPED_TRACE(form);
    const DryRun seen = DryRunOf(Lowered(SplitPlan("form=" + form, tf32)),
                                 tf32 ? MathMode::kTf32 : MathMode::kFp32);
    EXPECT_EQ(seen.result.verdict, Verdict::kPassed) << seen.result.detail;
    EXPECT_FALSE(seen.result.bit_identical);
    EXPECT_THAT(seen.masks, ElementsAre(exact, fast));
  }
}

TEST(DryRunTest, SeesARepairAtWorkAndRejectsOneThatWritesNothing) {
  ir::Program lowered = Lowered(SplitPlan("form=f16x3", /*tf32=*/false, "repair"));
  const DryRun seen = DryRunOf(lowered);
  EXPECT_EQ(seen.result.verdict, Verdict::kPassed) << seen.result.detail;
  const MaskShares repaired = {{"main_flagged", 0}, {"main_enabled", 1}, {"main_marked", 1}};
  const MaskShares clear = {{"main_flagged", 0}, {"main_enabled", 1}, {"main_marked", 0}};
  EXPECT_THAT(seen.masks, ElementsAre(repaired, clear));

  std::erase_if(lowered.steps, [](const ir::Step& step) { return step.name == "main_repair"; });
  EXPECT_EQ(DryRunOf(lowered).result.verdict, Verdict::kWrong);
}

TEST(DryRunTest, RejectsAFastPathThatIsTakenTooReadily) {
  const Result result = DryRunOf(Lowered(SplitPlan("atol=1000000000"))).result;
  EXPECT_EQ(result.verdict, Verdict::kWrong);
  EXPECT_THAT(result.detail, HasSubstr("would fail at full size"));
}

TEST(DryRunTest, RejectsAWrongFastPathEvenIfNoFamilyTakesIt) {
  EXPECT_EQ(DryRunOf(WithoutCrossTerms(Lowered(SplitPlan("interval=16")))).result.verdict,
            Verdict::kWrong);

  const ir::Program timid = Lowered(SplitPlan("interval=16, atol=10"));
  EXPECT_EQ(DryRunOf(timid).result.verdict, Verdict::kPassed);
  EXPECT_THAT(DryRunOf(WithoutCrossTerms(timid)).result.detail, HasSubstr("relative error"));
}

}  // namespace
}  // namespace lora::profiler
