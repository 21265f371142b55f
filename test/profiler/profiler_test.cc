// Profilers as a search meets them: through Open, with lowered programs and the real nvcc.

#include "profiler/profiler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "ir/walk.h"
#include "profiler/open.h"
#include "test/profiler/programs.h"
#include "test/profiler/scratch.h"

namespace lora::profiler {
namespace {

using test::kSmallKernel;
using test::Lowered;
using test::Must;
using testing::HasSubstr;

constexpr absl::Duration kLong = absl::Minutes(2);

class ProfilerTest : public testing::Test {
 protected:
  std::unique_ptr<Profiler> OpenWith(const std::filesystem::path& worker,
                                     const std::string& target = "") const {
    Options options{.work_dir = scratch_.path(), .worker = worker, .jobs = 2};
    if (!target.empty()) options.target = Must(ir::FindTarget(target));
    return Must(Open(ir::LoraProblem(), options));
  }

  static Result Try(Profiler& profiler, const ir::Program& lowered, const Workload& workload) {
    profiler.Submit(0, lowered, workload);
    return Must(profiler.Await(kLong)).value().result;
  }

  const test::Scratch scratch_;
};

using MeasuringTest = ProfilerTest;

TEST_F(MeasuringTest, TakesTheGpusLimitsUnlessHeldToSmallerOnes) {
  const Platform own = OpenWith(test::kFakeWorker)->platform();
  EXPECT_EQ(own.gpu, "Fake GPU");
  EXPECT_EQ(own.timer, "events");
  EXPECT_THAT(own.toolchain, testing::MatchesRegex("nvcc .*, no torch"));
  EXPECT_EQ(own.target.arch, 89);

  const Platform held = OpenWith(test::kFakeWorker, "sm_75")->platform();
  EXPECT_EQ(held.gpu, "Fake GPU");
  EXPECT_EQ(held.target.arch, 75);
  EXPECT_EQ(held.target.sms, 10);
}

TEST_F(MeasuringTest, ReturnsEachTicketAndCleansUp) {
  auto profiler = OpenWith(test::kFakeWorker);
  EXPECT_EQ(Must(profiler->Survey({.d = {64, 99}})).at(1).orders.at("main").bounds[2], 99);
  EXPECT_THAT(profiler->Survey({.d = {0}}), test::FailsWith("d = 0"));

  profiler->Submit(1, Lowered(kSmallKernel), {.d = {64}});
  profiler->Submit(2, Lowered(kSmallKernel), {.d = {64, 99}});
  ir::Program unlowered = ir::LoraProblem().root;
  unlowered.steps[1].executor = ir::Executor::kKernel;
  profiler->Submit(3, unlowered, {.d = {64}});
  std::map<int64_t, Result> results;
  while (results.size() < 3) {
    const Finished finished = Must(profiler->Await(kLong)).value();
    results[finished.ticket] = finished.result;
  }
  EXPECT_EQ(results[1].timings.size(), 1) << results[1].detail;
  EXPECT_EQ(results[2].timings.size(), 2);
  EXPECT_EQ(results[1].detail, results[2].detail);  // The fake names the file that it was given.
  EXPECT_EQ(results[3].verdict, Verdict::kCompileError);
  EXPECT_FALSE(Must(profiler->Await(absl::ZeroDuration())));

  profiler->Submit(4, Lowered(""), {.d = {64}});
  profiler.reset();
  EXPECT_TRUE(test::Eventually([&] { return test::ProcessesIn(scratch_.path()).empty(); }));
  EXPECT_TRUE(std::filesystem::is_empty(scratch_.path()));
}

TEST_F(MeasuringTest, ComparesFinalistsInOrderOrRunsOutOfTime) {
  constexpr int64_t kHangsTheFake = 13;
  const auto profiler = OpenWith(test::kFakeWorker);
  profiler->Submit(1, Lowered(kSmallKernel), {.d = {64}});
  profiler->Abandon();

  ir::Program unlowered = ir::LoraProblem().root;
  unlowered.steps[1].executor = ir::Executor::kKernel;
  const std::vector<ir::Program> finalists = {unlowered, Lowered("")};
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      profiler->Compare(finalists, {.d = {kHangsTheFake}}, absl::Seconds(3)).status()));
  const std::vector<Result> results = Must(profiler->Compare(finalists, {.d = {64}}, kLong));
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(results[0].verdict, Verdict::kCompileError);
  EXPECT_EQ(results[1].verdict, Verdict::kPassed);
  EXPECT_FALSE(Must(profiler->Await(absl::ZeroDuration())));
}

TEST_F(MeasuringTest, MeasuresAGeneratedKernelOnTheGpu) {
  const Descriptor lock = test::LockGpu();
  const auto profiler = OpenWith(test::RealWorker());
  if (profiler->platform().gpu.empty()) GTEST_SKIP() << profiler->platform().notice;
  const Workload workload{.d = {4096}};
  const ir::Order order = Must(profiler->Survey(workload)).at(0).orders.at("main");
  if (order.chains != 1) GTEST_SKIP() << "the library's order at 4096 is not one chain";

  const Result result = Try(*profiler, Lowered(kSmallKernel), workload);
  EXPECT_TRUE(result.bit_identical) << result.detail;
  EXPECT_EQ(result.timings.size(), 2);
  const std::vector<Result> remeasured =
      Must(profiler->Compare({Lowered("merge(sum)"), Lowered("")}, workload, kLong));
  EXPECT_EQ(remeasured[0].verdict, Verdict::kWrong);
  ASSERT_EQ(remeasured[1].timings.size(), 2) << remeasured[1].detail;
  EXPECT_NEAR(remeasured[1].timings[0].ms / remeasured[1].timings[0].reference_ms, 1, 0.1);
}

using EstimatingTest = ProfilerTest;

TEST_F(EstimatingTest, SaysWhyNothingIsMeasured) {
  const Platform platform = OpenWith("/no/such/worker")->platform();
  EXPECT_EQ(platform.gpu, "");
  EXPECT_EQ(platform.timer, "model");
  EXPECT_EQ(platform.target.arch, 86);
  EXPECT_THAT(platform.notice, HasSubstr("not measurements: there is no GPU worker at `/no/such"));
  EXPECT_THAT(OpenWith(scratch_.Script("worker", "echo no libc10; exit 127"))->platform().notice,
              HasSubstr("exited with status 127: no libc10"));
  EXPECT_THAT(OpenWith(test::kFakeWorker, "sm_90")->platform().notice,
              HasSubstr("(sm_89) cannot run programs for sm_90"));
}

TEST_F(EstimatingTest, AssumesOrdersByTargetAndMode) {
  const auto order = [&](const char* target, MathMode mode, int64_t d, const char* site = "main") {
    return Must(OpenWith("", target)->Survey({mode, {d}})).at(0).orders.at(site);
  };
  EXPECT_EQ(order("sm_86", MathMode::kFp32, 4096).arithmetic, ir::kFma);
  EXPECT_EQ(order("sm_86", MathMode::kFp32, 4096).chains, 1);
  EXPECT_EQ(order("sm_86", MathMode::kFp32, 4607).chains, 4);
  EXPECT_EQ(order("sm_86", MathMode::kFp32, 4607).bounds[8], 4607);
  EXPECT_EQ(order("sm_86", MathMode::kFp32, 4096, "down").arithmetic, ir::kUnknownArithmetic);
  EXPECT_EQ(order("sm_86", MathMode::kTf32, 4096).arithmetic, ir::kTf32Away);
  EXPECT_EQ(order("sm_86", MathMode::kTf32, 4096).seams, 0);
  EXPECT_EQ(order("sm_86", MathMode::kTf32, 4607).bounds[1], 31);
  EXPECT_EQ(order("sm_90", MathMode::kTf32, 4096).arithmetic, ir::kTf32Even);
  EXPECT_EQ(order("sm_75", MathMode::kTf32, 4096).arithmetic, ir::kFma);
}

TEST_F(EstimatingTest, PassesARightKernelWithItsResources) {
  const Result result = Try(*OpenWith(""), Lowered(kSmallKernel), {.d = {4096, 3601}});
  ASSERT_EQ(result.timings.size(), 4) << result.detail;
  EXPECT_TRUE(result.bit_identical);
  const KernelRecord& main = result.timings[0].kernels.at(0);
  EXPECT_EQ(main.blocks, 64 * 64);
  EXPECT_EQ(main.threads, 128);
  EXPECT_GT(main.registers, 32);
  EXPECT_EQ(main.shared_bytes, 2 * 64 * 16 * 4);
  EXPECT_GT(result.timings[0].ms, main.ms);
}

TEST_F(EstimatingTest, TimesASplitPlanByThePathOfEachFamily) {
  const Result result = Try(*OpenWith(""), Lowered(test::SplitPlan("form=i8x6")), {.d = {4096}});
  ASSERT_EQ(result.timings.size(), 2) << result.detail;
  EXPECT_FALSE(result.bit_identical);
  std::map<std::string, std::map<std::string, double>> ms;
  for (const Timing& timing : result.timings) {
    for (const KernelRecord& kernel : timing.kernels) ms[timing.family][kernel.name] = kernel.ms;
  }
  EXPECT_LT(ms["unit"]["main_fast"], 0.05 * ms["scaled"]["main_fast"]);
  EXPECT_LT(ms["scaled"]["main"], 0.05 * ms["unit"]["main"]);
}

TEST_F(EstimatingTest, RejectsWhatAGpuWould) {
  const auto profiler = OpenWith("");
  // At the interpreter's size, allclose alone would pass this.
  EXPECT_EQ(Try(*profiler, Lowered("merge(sum)"), {.d = {4096}}).verdict, Verdict::kWrong);
  EXPECT_EQ(Try(*profiler, Lowered(kSmallKernel), {.d = {4607}}).verdict, Verdict::kRefused);

  ir::Program racing = Lowered(kSmallKernel);
  racing.steps[0].body = ir::RewriteStmts(racing.steps[0].body, [](const ir::Stmt& stmt) {
    const auto* call = stmt.As<ir::Call>();
    return call != nullptr && call->instruction == "barrier" ? ir::Block{} : ir::Block{stmt};
  });
  EXPECT_EQ(Try(*profiler, racing, {.d = {4096}}).verdict, Verdict::kFault);
}

}  // namespace
}  // namespace lora::profiler
