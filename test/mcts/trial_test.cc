// What a campaign measures, measures again, and takes from a journal.

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "mcts/journal.h"
#include "mcts/replay.h"
#include "mcts/summary.h"
#include "test/mcts/fake_campaign.h"

namespace lora::mcts {
namespace {

using testing::HasSubstr;

// One tree.
class TrialTest : public CampaignTest {
 protected:
  void SetUp() override {
    options_.trials = 12;
    options_.modes = {MathMode::kFp32};
    options_.sizes = {4096};
    options_.no_library = true;
  }
};

TEST_F(TrialTest, ARecordThatDoesNotRepeatDoesNotCount) {
  int records = 0;
  profiler_.spoil_second = [&](Result result) {
    ++records;
    for (profiler::Timing& timing : result.timings) timing.ms *= 2;
    return result;
  };
  const std::vector<double> rewards = Must(Run()).trees[0].rewards;
  EXPECT_GT(records, 0);
  EXPECT_EQ(*absl::c_max_element(rewards), rewards[0]);
}

TEST_F(TrialTest, AsksForTheCountersOfPromisingCandidates) {
  const std::vector<double> rewards = Must(Run()).trees[0].rewards;
  EXPECT_LT(profiler_.thresholds.front(), 0.01);
  EXPECT_GT(profiler_.thresholds.back(), 0.9 * rewards[0]);
  EXPECT_LT(profiler_.thresholds.back(), *absl::c_max_element(rewards));
}

TEST_F(TrialTest, SaysOnceThatCountersAreDeniedAndStopsAsking) {
  profiler_.denial = "no counters: not for you";
  EXPECT_EQ(CountTrials(Must(Run()).trees), 12);
  EXPECT_THAT(log_.str(), HasSubstr("not for you"));
  EXPECT_EQ(log_.str().find("not for you"), log_.str().rfind("not for you"));
  EXPECT_EQ(absl::c_count(profiler_.thresholds, 0), 12 - profiler_.Capacity());
}

TEST_F(TrialTest, AWarmStartFromAnotherGpuMeasuresEverythingAnew) {
  profiler_.speed = 5;
  Must(Run());
  profiler_.speed = 1.2;
  profiler_.where.gpu = "Other GPU";
  options_.warm_start = {options_.work_dir};
  EXPECT_THAT(Must(Run()).trees[0].rewards, testing::Each(testing::Lt(2)));
  EXPECT_EQ(profiler_.submitted[MathMode::kFp32], 24);
  EXPECT_THAT(log_.str(), HasSubstr("12 earlier trials give 1 of 1 trees a warm start"));
}

TEST_F(TrialTest, ASubspaceIsMeasuredInFullAndOnlyThenReplays) {
  options_.subspace =
      Must(ParseSubspace("prefetch(main)\nno prefetch(main)\n# "
                         "Stages\npipeline(main,stages=2)\npipeline(main, stages=3)\n"));
  options_.trials = 3;
  Must(Run());
  EXPECT_THAT(Recording::Of(Must(ReadLastRun(options_.work_dir))),
              test::FailsWith("lacks a choice of prefetch(main)"));

  options_.trials = std::nullopt;
  const std::vector<double> rewards = Must(Run()).trees[0].rewards;
  ASSERT_EQ(rewards.size(), 4);
  EXPECT_EQ(profiler_.submitted[MathMode::kFp32], 4);
  const Recording recording = Must(Recording::Of(Must(ReadLastRun(options_.work_dir))));
  const std::vector<double> curve = recording.Replay({.strategy = Strategy::kRandom}, {}, {}, 100);
  ASSERT_EQ(curve.size(), 4);
  EXPECT_THAT(curve, testing::Each(testing::AnyOfArray(rewards)));
  EXPECT_EQ(curve.back(), *absl::c_max_element(rewards));
}

// A first run that fails after ten trials, with more in flight.
class ResumeTest : public CampaignTest {
 protected:
  void SetUp() override {
    options_.trials = 16;
    options_.modes = {MathMode::kFp32};
    options_.sizes = {3601, 4096};
    profiler_.results_left = 10;
    ASSERT_FALSE(Run().ok());
  }

  // How many trials the next run has to measure.
  int MeasuredByAnotherRun() {
    profiler_.submitted.clear();
    EXPECT_EQ(CountTrials(Must(Run()).trees), 16);
    return profiler_.submitted[MathMode::kFp32];
  }

  void EditJournal(const std::string& from, const std::string& to) const {
    const std::filesystem::path path = options_.work_dir / "journal.jsonl";
    ASSERT_THAT(ReplaceFile(path, absl::StrReplaceAll(Must(ReadFile(path)), {{from, to}})),
                test::IsOk());
  }
};

TEST_F(ResumeTest, LosesOnlyTheTrialsInFlightAndThenStartsAfresh) {
  EXPECT_EQ(MeasuredByAnotherRun(), 6);
  EXPECT_THAT(log_.str(), HasSubstr("Resuming the 10 trials"));
  std::multiset<std::string> trials;
  for (const JournalEntry& entry : Must(ReadLastRun(options_.work_dir))) {
    if (!entry.is_final && entry.verdict == "passed") trials.insert(entry.tree + entry.hash);
  }
  EXPECT_EQ(trials.size(), 16);
  EXPECT_EQ(std::set(trials.begin(), trials.end()).size(), 16);
  EXPECT_EQ(MeasuredByAnotherRun(), 16);
}

TEST_F(ResumeTest, SurvivesAnotherCommandInBetween) {
  ++options_.search.seed;
  EXPECT_EQ(MeasuredByAnotherRun(), 16);
  --options_.search.seed;
  EXPECT_EQ(MeasuredByAnotherRun(), 6);
}

TEST_F(ResumeTest, TakesNoMeasurementOfAnotherGpuOrToolchain) {
  profiler_.where.gpu = "Other GPU";
  EXPECT_EQ(MeasuredByAnotherRun(), 16);
  profiler_.where.gpu = "Fake GPU";
  profiler_.where.toolchain = "other nvcc";
  EXPECT_EQ(MeasuredByAnotherRun(), 16);
}

TEST_F(ResumeTest, MeasuresAgainWhatThisBuildEmitsDifferently) {
  EditJournal(R"("hash":")", R"("hash":"old)");
  EXPECT_EQ(MeasuredByAnotherRun(), 16);
}

TEST_F(ResumeTest, DropsLinesThatThisBuildDoesNotOffer) {
  EditJournal(R"("label":"tile_blocks)", R"("label":"tile_bricks)");
  // A plan that the search comes upon again still has its measurement.
  EXPECT_GT(MeasuredByAnotherRun(), 6);
}

TEST_F(ResumeTest, ReadsButDoesNotResumeLinesWithoutACommand) {
  EditJournal(R"("command":)", R"("other":)");
  EXPECT_GE(Must(ReadLastRun(options_.work_dir)).size(), 10);
  EXPECT_EQ(MeasuredByAnotherRun(), 16);
}

}  // namespace
}  // namespace lora::mcts
