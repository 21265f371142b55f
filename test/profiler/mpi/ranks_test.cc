// What needs no MPI. test/python/test_scaling.py runs real ranks.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "profiler/mpi/messages.h"
#include "profiler/mpi/shares.h"
#include "test/profiler/programs.h"

namespace lora::profiler::ranks {
namespace {

using test::Must;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

TEST(SharesTest, DealsOneMachinesGpusAndCoresInTurn) {
  const Introduction rank{"host", {0, 1, 2, 3, 4}};
  const Gpus gpus{{"a", "b", "c"}};
  EXPECT_THAT(DealShares({rank, rank}, {gpus, gpus}),
              ElementsAre(FieldsAre(ElementsAre(0, 2), 3), FieldsAre(ElementsAre(1), 2)));
}

TEST(SharesTest, KnowsAGpuByItsUuidAndGivesAnIdleRanksCoresToTheOthers) {
  const Introduction rank{"host", {0, 1, 2, 3}};
  EXPECT_THAT(DealShares({rank, rank, rank}, {{{"a"}}, {{"a", "b"}}, {{"b", "a"}}}),
              ElementsAre(FieldsAre(ElementsAre(0), 2), FieldsAre(ElementsAre(1), 2),
                          FieldsAre(IsEmpty(), 0)));
}

TEST(SharesTest, WithoutGpusEveryRankWorksAndOnlyNeighboursShare) {
  const Introduction near{"near", {0, 1}};
  const Introduction far{"far", {0, 1}};
  const auto cores = [](int count) { return FieldsAre(IsEmpty(), count); };
  EXPECT_THAT(DealShares({near, near, near, far}, std::vector<Gpus>(4)),
              ElementsAre(cores(1), cores(1), cores(1), cores(2)));
}

template <typename Payload>
Payload Carried(const Payload& payload) {
  return std::get<Payload>(Must(Decode(Encode(payload))));
}

TEST(MessagesTest, CarryATrialWhoseProgramEmitsTheSameText) {
  const ir::Program lowered = test::Lowered(test::SplitPlan("form=i8x6"));
  const Trial trial = Carried(Trial{7,
                                    ir::ToString(lowered),
                                    Fingerprint(ir::ToString(lowered)),
                                    {MathMode::kTf32, {64, 99}, 1.5}});
  EXPECT_EQ(trial.ticket, 7);
  EXPECT_THAT(trial.workload, FieldsAre(MathMode::kTf32, ElementsAre(64, 99), 1.5));
  EXPECT_EQ(Fingerprint(trial.program), trial.fingerprint);
  EXPECT_NE(Fingerprint(ir::ToString(test::Lowered(test::kSmallKernel))), trial.fingerprint);
}

TEST(MessagesTest, CarryAResultWithItsCountersAndOddValues) {
  const Result sent{.verdict = Verdict::kWrong,
                    .detail = "not UTF-8: \xff",
                    .bit_identical = true,
                    .timings = {{64, "unit", 0.1, NAN, {{.name = "main", .registers = 96}}}},
                    .counters = {{.kernel = "main", .dram = 0.3, .stalls = {{"barrier", 0.2}}}}};
  const Result result = Carried(Finished{1, sent}).result;
  EXPECT_EQ(result.verdict, Verdict::kWrong);
  EXPECT_EQ(result.detail, sent.detail);
  EXPECT_TRUE(result.bit_identical);
  EXPECT_EQ(result.timings.at(0).ms, 0.1);
  EXPECT_TRUE(std::isnan(result.timings.at(0).reference_ms));
  EXPECT_EQ(result.timings.at(0).kernels.at(0).registers, 96);
  EXPECT_EQ(result.counters.at(0).dram, 0.3);
  EXPECT_EQ(result.counters.at(0).stalls, sent.counters[0].stalls);
}

TEST(MessagesTest, BlameTheBuildForOneThatCannotBeRead) {
  const std::string whole = Encode(Failure{"a cause"});
  EXPECT_THAT(Decode(whole.substr(0, whole.size() - 1)), test::FailsWith("build the same version"));
}

}  // namespace
}  // namespace lora::profiler::ranks
