#include "profiler/cost_model.h"

#include <gtest/gtest.h>

#include "profiler/assumed_order.h"
#include "profiler/warp_trace.h"
#include "test/profiler/programs.h"

namespace lora::profiler {
namespace {

using test::kSmallKernel;
using test::Must;

constexpr int64_t kD = 4096;

ir::Case CaseAt(int64_t d) {
  return Must(AssumedCase(ir::LoraProblem(), d, MathMode::kFp32, test::Sm86()));
}

WarpDemand Demand(const std::string& more_moves) {
  const ir::Program lowered = test::Lowered(kSmallKernel + more_moves);
  return TraceWarp(lowered, lowered.steps[0], CaseAt(kD));
}

double MainMs(const std::string& more_moves, int registers = 96, int64_t spilled = 0) {
  const KernelRecord compiled{
      .name = "_Z11main_kernel", .registers = registers, .local_bytes = spilled};
  return Must(Estimate(test::Lowered(kSmallKernel + more_moves), {&compiled, 1}, CaseAt(kD),
                       MathMode::kFp32, test::Sm86()))[0]
      .ms;
}

TEST(WarpTraceTest, CountsAWarpsShareOfTheWork) {
  const WarpDemand demand = Demand("");
  EXPECT_EQ(demand.scalar_fmas, 32 * 32 * kD);
  EXPECT_EQ(demand.tensor_fmas, 0);
  // One of four warps reads its part of two panels, and writes its tile.
  EXPECT_NEAR(demand.global_bytes, 4 * (2 * 64 * kD / 4 + 32 * 32), 4 * 4 * 32 * 32);
}

TEST(WarpTraceTest, SeesWhatEachPassIsFor) {
  EXPECT_LT(Demand("pad(main, a=4)").wavefronts, 0.9 * Demand("").wavefronts);
  EXPECT_LT(Demand("vectorize(main)").issue_slots, Demand("").issue_slots);
  EXPECT_LT(Demand("pipeline(main, stages=3)").stall_cycles, 0.5 * Demand("").stall_cycles);
}

TEST(CostModelTest, NeverBeatsThePeakAndPaysForSpillsAndLowOccupancy) {
  constexpr double kPeakMs = 2.0 * kD * kD * kD / 35.6e9;
  EXPECT_GT(MainMs("vectorize(main); pad(main, a=4); pipeline(main); unroll(main)"), kPeakMs);
  EXPECT_GT(MainMs("", 96, /*spilled=*/128), 1.2 * MainMs(""));
  EXPECT_GT(MainMs("", /*registers=*/255), MainMs(""));
}

TEST(CostModelTest, NeedsTheCompilersAccountOfEachKernel) {
  EXPECT_THAT(Estimate(test::Lowered(kSmallKernel), {}, CaseAt(kD), MathMode::kFp32, test::Sm86()),
              test::FailsWith("no kernel for the step `main`"));
}

TEST(ShrinkTest, KeepsTheKindOfCaseAndMeetsAssumptions) {
  const ir::Problem problem = ir::LoraProblem();
  ir::Program program = problem.root;
  const Miniature ragged = Must(Shrink(problem, program, 4607, CaseAt(4607)));
  EXPECT_EQ(ragged.d, 71);
  EXPECT_EQ(ragged.values.orders.at("main").chains, 4);

  program.assumptions = {ir::Equal(ir::Expr::Symbol("k") % 64, 0)};
  EXPECT_EQ(Must(Shrink(problem, program, kD, CaseAt(kD))).d, 128);
  program.assumptions = {ir::Equal(ir::Expr::Symbol("k") % 1024, 0)};
  EXPECT_THAT(Shrink(problem, program, kD, CaseAt(kD)), test::FailsWith("cannot be interpreted"));
}

}  // namespace
}  // namespace lora::profiler
