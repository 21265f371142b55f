#include "mcts/evaluate/reward.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace lora::mcts {
namespace {

using profiler::Counters;
using profiler::Result;

const TrialRules kNoCounters{.counters = CounterUse::kNone};

Feedback Assess(const Result& result, const TrialRules& rules) { return rules.Assess(result); }

Result Timed(double speedup, std::vector<Counters> counters = {}) {
  return {.timings = {{4096, "unit", 1, speedup}}, .counters = std::move(counters)};
}

TEST(FeedbackTest, CountersBreakTiesButNeverOutweighTheClock) {
  const Counters busy{.kernel = "plan::main_kernel", .ms = 1, .fma = 1, .issue = 1};
  const Counters idle{.kernel = "plan::main_kernel", .ms = 1};
  EXPECT_GT(Assess(Timed(1, {busy}), {}).value, Assess(Timed(1, {idle}), {}).value);
  EXPECT_LT(Assess(Timed(1, {busy}), {}).value, Assess(Timed(1.006), {}).value);
  EXPECT_EQ(Assess(Timed(1, {idle}), kNoCounters).value, 1);

  Result wrong = Timed(100, {busy});
  wrong.verdict = profiler::Verdict::kWrong;
  EXPECT_EQ(Assess(wrong, {}).value, 0);
}

TEST(FeedbackTest, SharesAreMeansOverTheTimings) {
  const Result result{
      .timings = {{4096, "unit", 4, 1, {{"plan::main_kernel", 1}, {"plan::repair_kernel", 3}}},
                  {4096, "scaled", 1, 1, {{"plan::main_kernel", 1}}}}};
  EXPECT_THAT(Assess(result, {}).shares,
              testing::ElementsAre(testing::Pair("main", 0.625), testing::Pair("repair", 0.375)));
}

TEST(FeedbackTest, HintsAtThePassesForEachKernelsLossByItsShareOfTheTime) {
  Counters starved{.kernel = "plan::main_kernel",
                   .ms = 3,
                   .fma = 0.5,
                   .issue = 0.5,
                   .occupancy = 0.25,
                   .stalls = {{"long_scoreboard", 0.4}}};
  Counters brief = starved;
  brief.kernel = "plan::repair_kernel";
  brief.ms = 0.1;
  const Hints hints = Assess(Timed(1, {starved, brief}), {}).hints;
  EXPECT_EQ(hints.at("pipeline(main)").more, 1);
  EXPECT_EQ(hints.at("swizzle(main)").more, 0);
  EXPECT_NEAR(hints.at("pipeline(repair)").more, 0.08, 0.01);
  EXPECT_THAT(Assess(Timed(1, {starved}), kNoCounters).hints, testing::IsEmpty());
}

TEST(FeedbackTest, HintsOnlyInTheDirectionThatWouldHelp) {
  Counters kernel{.kernel = "plan::main_kernel", .ms = 1, .fma = 0.4, .l2 = 0.9};
  const auto hint = [&] { return Assess(Timed(1, {kernel}), {}).hints.at("tile_blocks(main)"); };
  kernel.stalls = {{"barrier", 0.1}};
  kernel.occupancy = 0.5;
  EXPECT_THAT(hint(), testing::FieldsAre(1, 0));

  kernel.l2 = 0.1;
  kernel.stalls = {{"wait", 0.3}};
  EXPECT_THAT(hint(), testing::FieldsAre(0, 1));
}

TEST(FeedbackTest, Milestones) {
  const TrialRules scoring{.reward = RewardKind::kMilestone,
                           .compiled_speedups = {{profiler::MathMode::kFp32, 1.2}}};
  EXPECT_EQ(Assess({.verdict = profiler::Verdict::kWrong}, scoring).value, -1);
  EXPECT_EQ(Assess(Timed(1.04), scoring).value, 1);
  EXPECT_EQ(Assess(Timed(1.25), scoring).value, 2);
  EXPECT_EQ(Assess(Timed(1.27), scoring).value, 3);
}

}  // namespace
}  // namespace lora::mcts
