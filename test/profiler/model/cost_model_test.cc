#include "profiler/model/cost_model.h"

#include <gtest/gtest.h>

#include "absl/strings/substitute.h"
#include "ir/text/parse.h"
#include "profiler/model/assumed_order.h"
#include "profiler/model/warp_trace.h"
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

// Each warp makes `call` 1,000 times, if `flag` is set.
ir::Program Masked(const std::string& call) {
  return Must(ir::Parse(absl::Substitute(R"(program p v1 (m)
    scratch flag[1, 1]
    scratch top[m:1, 1:0]
    library clear {
      zero flag
      zero top
    }
    kernel main warps 4 {
      shared s[32, 32] at 0
      register r[1, 64]
      for b < m blocks {
        for t < 128 threads {
          if flag[0] {
            for i < 1000 {
              $0
            }
          }
        }
      }
    })",
                                         call)));
}

WarpDemand DemandOf(const std::string& call) {
  const ir::Program program = Masked(call);
  return TraceWarp(program, program.steps[1], CaseAt(kD));
}

TEST(WarpTraceTest, CountsTheWordsThatTensorCoresMultiply) {
  const double one = DemandOf("mma.m16n8k8.tf32(r[0], r[8], r[16])").tensor_fmas;
  EXPECT_EQ(one, 1000 * 16 * 8 * 8);
  EXPECT_EQ(DemandOf("mma.m16n8k16.f16(r[0], r[16], r[32])").tensor_fmas, one);
  const WarpDemand integers = DemandOf("mma.m16n8k32.s8(r[0], r[16], r[32])");
  EXPECT_EQ(integers.tensor_fmas, 0);
  EXPECT_EQ(integers.integer_tensor_fmas, one);
}

TEST(WarpTraceTest, SeesTheConflictsOfMatrixLoadsAndTheTrafficOfAtomics) {
  EXPECT_EQ(DemandOf("ldmatrix.x4(r[0], s[t * 4])").wavefronts, 1000 * 4);
  EXPECT_EQ(DemandOf("ldmatrix.x4(r[0], s[t % 8 * 32 + t / 8 * 4])").wavefronts, 1000 * 32);
  EXPECT_EQ(DemandOf("atomic.max(top[b], r[0])").global_bytes, 1000 * 32 * 32);
}

TEST(CostModelTest, ChargesForFillsAndForTheBlocksThatMasksLetRun) {
  const ir::Program program = Masked("mma.m16n8k8.tf32(r[0], r[8], r[16])");
  EXPECT_EQ(MasksOf(program, program.steps[1]), std::set<std::string>{"flag"});
  const KernelRecord compiled{.name = "_Z11main_kernel", .registers = 96};
  const auto steps = [&](double share) {
    return Must(Estimate(program, {&compiled, 1}, CaseAt(kD), MathMode::kFp32, test::Sm86(),
                         {{"flag", share}}));
  };
  EXPECT_NEAR(steps(1)[0].ms, 0.004, 0.001);
  EXPECT_LT(steps(0)[1].ms, 0.02 * steps(1)[1].ms);
  EXPECT_NEAR(steps(0.5)[1].ms / steps(1)[1].ms, 0.5, 0.05);
}

TEST(CostModelTest, ChargesForNoMoreOfABufferThanAKernelReads) {
  const auto ms_with = [](int64_t elements) {
    ir::Program program = Masked("if i < 1 {\n load(r[0], top[t])\n}");
    program.scratch[1].layout = ir::Layout::RowMajor(1, elements);
    const KernelRecord compiled{.name = "_Z11main_kernel", .registers = 96};
    return Must(Estimate(program, {&compiled, 1}, CaseAt(kD), MathMode::kFp32, test::Sm86()))[1].ms;
  };
  EXPECT_EQ(ms_with(1 << 24), ms_with(1 << 28));
  EXPECT_LT(ms_with(128), ms_with(1 << 24));
}

TEST(WarpTraceTest, CountsAWarpsShareOfTheWork) {
  const WarpDemand demand = Demand("");
  EXPECT_EQ(demand.scalar_fmas, 32 * 32 * kD);
  EXPECT_EQ(demand.tensor_fmas, 0);
  // One of four warps reads its part of two panels, and writes its tile.
  EXPECT_NEAR(demand.global_bytes, 4 * (2 * 64 * kD / 4.0 + 32 * 32), 4 * 4 * 32 * 32);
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

// The RTX 3090's times are from public logs, and the H100's are ours.
TEST(CostModelTest, GivesTheReferenceItsMeasuredTime) {
  const ir::Program reference = test::Lowered("");
  for (const auto& [arch, mode, measured] : {std::tuple{"sm_86", MathMode::kTf32, 4.45},
                                             {"sm_86", MathMode::kFp32, 6.25},
                                             {"sm_90", MathMode::kTf32, 0.52},
                                             {"sm_90", MathMode::kFp32, 2.9}}) {
    double ms = 0;
    for (const KernelRecord& step :
         Must(Estimate(reference, {}, CaseAt(4096), mode, Must(ir::FindTarget(arch)))))
      ms += step.ms;
    EXPECT_NEAR(ms, measured, 0.03 * measured) << arch;
  }
}

TEST(CostModelTest, TakesNoOtherKernelsRegistersForAStepWhoseNameStartsTheirs) {
  const std::vector<KernelRecord> compiled = {{.name = "_Z16main_fast_kernel", .registers = 200},
                                              {.name = "_Z11main_kernel", .registers = 96}};
  const auto steps = Must(
      Estimate(test::Lowered(kSmallKernel), compiled, CaseAt(kD), MathMode::kFp32, test::Sm86()));
  EXPECT_THAT(steps, testing::Contains(testing::Field(&KernelRecord::registers, 96)));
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
