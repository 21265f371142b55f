#include "profiler/gpu/worker_client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "profiler/request.h"
#include "test/profiler/scratch.h"
#include "test/support/status.h"

namespace lora::profiler {
namespace {

using test::FailsWith;
using test::Must;
using testing::ElementsAre;
using testing::StartsWith;

class WorkerClientTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<WorkerClient>> Start(const std::string& program) const {
    return WorkerClient::Start({{program}, scratch_.path(), /*plan_timeout=*/absl::Seconds(1)});
  }

  static protocol::Request RequestFor(std::vector<std::string> plans) {
    protocol::Request request = Must(MakeRequest(ir::LoraProblem(), {.d = {64}}));
    request.plans = std::move(plans);
    return request;
  }

  static std::vector<std::string> Outcomes(WorkerClient& worker, std::vector<std::string> plans) {
    std::vector<std::string> outcomes;
    for (const Result& result : Must(worker.Ask(RequestFor(std::move(plans)))).results) {
      outcomes.push_back(ToString(result.verdict) + ": " + result.detail);
    }
    return outcomes;
  }

  const test::Scratch scratch_;
};

TEST_F(WorkerClientTest, BlamesOnlyThePlanThatTookTheWorkerDown) {
  const auto worker = Must(Start(test::kFakeWorker));
  EXPECT_THAT(
      Outcomes(*worker, {"first", "faults", "hangs", "second", "dies", "babbles", "misreports"}),
      ElementsAre("passed: first", "fault: an illegal memory access",
                  "timeout: no answer within 1s", "passed: second",
                  "fault: the worker was killed by signal 9 (Killed): last words",
                  "fault: the worker sent garbage: \"not json\"",
                  StartsWith("fault: the worker sent garbage")));
}

TEST_F(WorkerClientTest, GoesOnAfterAFaultAndLeavesNothingRunning) {
  auto worker = Must(Start(test::kFakeWorker));
  EXPECT_THAT(Outcomes(*worker, {"faults"}), ElementsAre(StartsWith("fault")));
  EXPECT_THAT(Outcomes(*worker, {"good"}), ElementsAre("passed: good"));
  EXPECT_NE(test::ProcessesIn(scratch_.path()), "");
  worker.reset();
  EXPECT_TRUE(test::Eventually([&] { return test::ProcessesIn(scratch_.path()).empty(); }));
}

TEST_F(WorkerClientTest, BlamesNoPlanForAWorkerThatDiedWhileIdle) {
  const auto worker = Must(Start(
      scratch_.Script("worker", absl::StrCat("echo $$ >pid; exec '", test::kFakeWorker, "'"))));
  ASSERT_EQ(kill(std::stoi(test::ReadFile(scratch_.path() / "pid")), SIGKILL), 0);
  EXPECT_THAT(Outcomes(*worker, {"good"}), ElementsAre("passed: good"));
}

TEST_F(WorkerClientTest, BlamesNoPlanForCountersThatAreDeniedAndLosesOneWorkerToThem) {
  const auto worker = Must(Start(scratch_.Script(
      "worker", absl::StrCat("echo started >>log; exec '", test::kFakeWorker, "'"))));
  protocol::Request request = RequestFor({"uncountable"});
  request.counters_from = 1;
  for (int i = 0; i < 3; ++i) {
    const Result result = Must(worker->Ask(request)).results.at(0);
    EXPECT_EQ(result.verdict, Verdict::kPassed);
    EXPECT_EQ(result.detail, "no counters: CUPTI_ERROR_INSUFFICIENT_PRIVILEGES");
  }
  EXPECT_EQ(test::ReadFile(scratch_.path() / "log"), "started\nstarted\n");
}

TEST_F(WorkerClientTest, ReplacesAWorkerThatHoldsManyPlans) {
  const std::string program =
      scratch_.Script("worker", absl::StrCat("echo started >>log; exec '", test::kFakeWorker, "'"));
  const auto worker = Must(
      WorkerClient::Start({.arguments = {program}, .folder = scratch_.path(), .most_plans = 2}));
  for (int i = 0; i < 5; ++i) EXPECT_THAT(Outcomes(*worker, {"good"}), ElementsAre("passed: good"));
  EXPECT_EQ(test::ReadFile(scratch_.path() / "log"), "started\nstarted\nstarted\n");
}

TEST_F(WorkerClientTest, SaysWhyItCannotStart) {
  EXPECT_THAT(Start("/no/such/worker"), FailsWith("cannot start /no/such/worker: No such file"));
  EXPECT_THAT(Start(scratch_.Script("unlinked", "echo libtorch.so is missing >&2; exit 127")),
              FailsWith("exited with status 127: libtorch.so is missing"));
  EXPECT_THAT(Start(scratch_.Script("garbled", "echo '{\"hello\": 1}' >&3")), FailsWith("garbage"));
}

TEST_F(WorkerClientTest, SaysWhyItCannotBeReplaced) {
  const auto worker = Must(Start(
      scratch_.Script("worker", absl::StrCat("test -e started && echo the GPU is gone && exit 1\n",
                                             "touch started; exec '", test::kFakeWorker, "'"))));
  EXPECT_THAT(Outcomes(*worker, {"faults"}), ElementsAre(StartsWith("fault")));
  EXPECT_THAT(worker->Ask(RequestFor({"good"})),
              FailsWith("cannot replace the GPU worker: the worker exited with status 1: the GPU"));
}

TEST_F(WorkerClientTest, HidesTheVariableThatOverridesTheMathMode) {
  setenv("NVIDIA_TF32_OVERRIDE", "0", /*overwrite=*/1);
  const auto worker = Start(test::kFakeWorker);
  unsetenv("NVIDIA_TF32_OVERRIDE");
  ASSERT_THAT(worker, test::IsOk());
  EXPECT_EQ((*worker)->hello().notice, "");  // The fake puts the variable here.
}

}  // namespace
}  // namespace lora::profiler
