// What a tuning run measures, measures again, and takes from a journal.

#include <nlohmann/json.hpp>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "ir/status.h"
#include "mcts/report/findings.h"
#include "mcts/store/journal.h"
#include "mcts/study/study.h"
#include "mcts/tuner/tuning_run.h"
#include "test/mcts/tuner/fake_run.h"

namespace lora::mcts {
namespace {

using testing::HasSubstr;

// One tree.
class TrialTest : public TuningRunTest {
 protected:
  void SetUp() override {
    options_.trials = 12;
    options_.modes = {MathMode::kFp32};
    options_.sizes = {4096};
    options_.no_library = true;
  }
};

TEST_F(TrialTest, ARecordThatDoesNotRepeatDoesNotCount) {
  profiler_.gain = 0.09;  // More than programs differ by, so that there are records.
  int records = 0;
  profiler_.spoil_second = [&](Result result) {
    ++records;
    for (profiler::Timing& timing : result.timings) timing.ms *= 2;
    return result;
  };
  const std::vector<double> rewards = Must(Search()).trees[0].rewards;
  EXPECT_GT(records, 0);
  EXPECT_EQ(*absl::c_max_element(rewards), rewards[0]);
}

TEST_F(TrialTest, AsksForTheCountersOfPromisingCandidates) {
  const std::vector<double> rewards = Must(Search()).trees[0].rewards;
  EXPECT_LT(profiler_.thresholds.front(), 0.01);
  EXPECT_GT(profiler_.thresholds.back(), 0.9 * rewards[0]);
  EXPECT_LT(profiler_.thresholds.back(), *absl::c_max_element(rewards));
}

TEST_F(TrialTest, SaysOnceThatCountersAreDeniedAndStopsAsking) {
  profiler_.denial = "no counters: not for you";
  EXPECT_EQ(Must(Search()).CountTrials(), 12);
  EXPECT_THAT(log_.str(), HasSubstr("not for you"));
  EXPECT_EQ(log_.str().find("not for you"), log_.str().rfind("not for you"));
  EXPECT_EQ(absl::c_count(profiler_.thresholds, 0), 12 - profiler_.Capacity());
}

TEST_F(TrialTest, AWarmStartFromAnotherGpuMeasuresEverythingAnew) {
  profiler_.speed = 5;
  Must(Search());
  profiler_.speed = 1.2;
  profiler_.where.gpu = "Other GPU";
  options_.warm_start = {options_.work_dir};
  EXPECT_THAT(Must(Search()).trees[0].rewards, testing::Each(testing::Lt(2)));
  EXPECT_EQ(profiler_.submitted[MathMode::kFp32], 24);
  EXPECT_THAT(log_.str(), HasSubstr("12 earlier trials give 1 of 1 trees a warm start"));
}

TEST_F(TrialTest, OnlyAnOrdinarySearchOfTheSameProblemStartsFromTheWorkFolder) {
  const auto is_warm = [&] {
    log_.str("");
    Must(Search());
    const bool says_so = absl::StrContains(log_.str(), "a warm start");
    EXPECT_EQ(absl::StrContains(Must(ReadFile(options_.work_dir / "candidate.cu")), "warm start"),
              says_so);
    return says_so;
  };
  options_.trials = 3;
  EXPECT_FALSE(is_warm());
  EXPECT_TRUE(is_warm());
  options_.cold_start = true;
  EXPECT_FALSE(is_warm());
  options_.cold_start = false;
  options_.search.strategy = Strategy::kRandom;
  EXPECT_FALSE(is_warm());
  options_.search = {};
  const std::filesystem::path journal = options_.work_dir / "journal.jsonl";
  ASSERT_THAT(
      ReplaceFile(journal, absl::StrReplaceAll(Must(ReadFile(journal)),
                                               {{R"("problem":"")", R"("problem":"other")"}})),
      test::IsOk());
  EXPECT_FALSE(is_warm());
}

TEST_F(TrialTest, AStudyMeasuresNoProgramTwiceEvenIfItIsCutShort) {
  options_.trials = 6;
  const auto study = [&] {
    std::ostringstream out;
    profiler_.Abandon();
    profiler_.clock.now = {};
    EXPECT_THAT(PrintStudy(problem_, options_, /*seeds=*/2, profiler_, profiler_.clock, out),
                test::IsOk());
    return nlohmann::json::parse(out.str());
  };
  const nlohmann::json whole = study();
  const int programs = profiler_.submitted[MathMode::kFp32];
  EXPECT_EQ(whole["programs"], programs);
  EXPECT_THAT(programs, testing::AllOf(testing::Gt(24), testing::Lt(4 * 2 * 6)));
  EXPECT_EQ(whole["curves"]["greedy"][1].size(), 6);
  EXPECT_EQ(study(), whole);
  EXPECT_EQ(profiler_.submitted[MathMode::kFp32], programs);

  options_.work_dir = folder_ / "parts";
  options_.budget = absl::Seconds(10);
  EXPECT_EQ(study()["finished"], false);
  options_.budget = absl::InfiniteDuration();
  EXPECT_EQ(study(), whole);

  const auto measured = [&] {
    profiler_.submitted.clear();
    study();
    return profiler_.submitted[MathMode::kFp32];
  };
  profiler_.where.gpu = "Other GPU";
  EXPECT_EQ(measured(), programs);
  problem_.atol = 1e-12;
  EXPECT_GT(measured(), 24);
}

TEST_F(TrialTest, ASubspaceIsMeasuredInFullAndOnlyThenReplays) {
  options_.subspace =
      Must(ParseSubspace("prefetch(main)\nno prefetch(main)\n# "
                         "Stages\npipeline(main,stages=2)\npipeline(main, stages=3)\n",
                         "file"));
  options_.trials = 3;
  Must(Search());
  std::ostringstream out;
  EXPECT_THAT(PrintReplay(options_.work_dir, {}, 1, out),
              test::FailsWith("lacks a choice of prefetch(main)"));

  options_.trials = std::nullopt;
  const std::vector<double> rewards = Must(Search()).trees[0].rewards;
  ASSERT_EQ(rewards.size(), 4);
  EXPECT_EQ(profiler_.submitted[MathMode::kFp32], 4);
  ASSERT_THAT(PrintReplay(options_.work_dir, {.search = {.strategy = Strategy::kRandom}}, 1, out),
              test::IsOk());
  const std::vector<double> curve = nlohmann::json::parse(out.str())["curves"][0];
  ASSERT_EQ(curve.size(), 4);
  EXPECT_THAT(curve, testing::Each(testing::AnyOfArray(rewards)));
  EXPECT_EQ(curve.back(), *absl::c_max_element(rewards));
}

TEST_F(TrialTest, ASubspacesChoiceMayBeSpelledInAnyWay) {
  options_.subspace = Must(ParseSubspace(
      "\xEF\xBB\xBFtile_blocks( main, n=64, m=256 ) # Wide.\r\n"
      "// Two depths.\r\npipeline(main, stages=2, copies=async); pipeline(main, stages=03)\r\n",
      "file"));
  EXPECT_EQ(Must(Search()).CountTrials(), 2);
  for (const JournalEntry& entry : Must(ReadLastRun(options_.work_dir))) {
    EXPECT_THAT(entry.trace, HasSubstr("tile_blocks(main, m=256, n=64)"));
  }
}

TEST_F(TrialTest, ASubspacesLineThatMatchesNothingIsRefusedBeforeAnyTrial) {
  const std::pair<std::string, std::string> mistakes[] = {
      {"tile_reduction(mian, k=32)", "this search has no step `mian`"},
      {"occupy(mian, blocks=2)", "this search has no step `mian`"},
      {"tile_warps(main, m=7)", "this search never offers `tile_warps(main, m=7)`"},
      {"no tile_blocks(main)", "this search never offers `no tile_blocks(main)`"},
      {"tensor_cores(main)", "this search never offers"},
      {"tile_warps(main, bogus=1)", "tile_warps has no argument `bogus`"},
      {"tile_warps(main, m=1, m=2)", "`m` is given twice"},
      {"tile_warps(main, m=wide)", "m is a number"},
      {"pipeline(main, copies=fast)", "copies is one of"},
      {"no pipeline(main, stages=2)", "`no` declines a pass whatever its `stages`"},
      {"tile_wraps(main)", "there is no pass `tile_wraps`"}};
  const auto search = [&](const std::string& text) -> absl::Status {
    LORA_ASSIGN_OR_RETURN(options_.subspace, ParseSubspace(text, "file"));
    return Search().status();
  };
  for (const auto& [line, words] : mistakes) {
    EXPECT_THAT(search("prefetch(main)\n\n" + line), test::FailsWith("file:3: " + words));
  }
  EXPECT_TRUE(profiler_.submitted.empty());
}

TEST_F(TrialTest, StopsEarlyAndQuotesTheCompilerIfNothingCompiles) {
  options_.trials = 1000;
  profiler_.failure = {Verdict::kCompileError, "cuda_fp16.h: No such file"};
  EXPECT_THAT(Search(), test::FailsWith("first 8 candidates compiled: cuda_fp16.h: No such file"));
  EXPECT_LT(profiler_.submitted[MathMode::kFp32], 20);
}

TEST_F(TrialTest, ASearchInWhichNothingPassesFails) {
  options_.trials = 2;
  profiler_.failure = {Verdict::kWrong, "far off"};
  EXPECT_THAT(Search(), test::FailsWith("no candidate passed; the first got wrong: far off"));
}

// A first run that fails after ten trials, with more in flight.
class ResumeTest : public TuningRunTest {
 protected:
  void SetUp() override {
    options_.trials = 16;
    options_.modes = {MathMode::kFp32};
    options_.sizes = {3601, 4096};
    profiler_.results_left = 10;
    ASSERT_FALSE(Search().ok());
  }

  // How many trials the next run has to measure.
  int MeasuredByAnotherRun() {
    profiler_.submitted.clear();
    EXPECT_EQ(Must(Search()).CountTrials(), 16);
    return profiler_.submitted[MathMode::kFp32];
  }

  void EditJournal(const std::string& from, const std::string& to) const {
    const std::filesystem::path path = options_.work_dir / "journal.jsonl";
    ASSERT_THAT(ReplaceFile(path, absl::StrReplaceAll(Must(ReadFile(path)), {{from, to}})),
                test::IsOk());
  }
};

TEST_F(ResumeTest, LosesOnlyTheTrialsInFlightAndThenSearchesAgain) {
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

TEST_F(ResumeTest, AnEarlierReleasesTimesAreLabelledAndStayOutOfThisRun) {
  Entries old = Must(ReadLastRun(options_.work_dir));
  std::filesystem::remove(options_.work_dir / "journal.jsonl");
  for (JournalEntry& entry : old) {
    entry.revision = 0;
    ASSERT_THAT(AppendToJournal(options_.work_dir, entry), test::IsOk());
  }
  EXPECT_EQ(Must(ReadLastRun(options_.work_dir, log_)).size(), old.size());
  EXPECT_THAT(log_.str(), HasSubstr("not those of today's kernels"));
  EXPECT_THAT(Examine(old).Provenance(), HasSubstr("an earlier release"));

  EXPECT_EQ(MeasuredByAnotherRun(), 16);
  EXPECT_THAT(log_.str(), HasSubstr("Resuming the 10 trials"));
  const Entries entries = Must(ReadLastRun(options_.work_dir));
  const Findings findings = Examine(entries);
  EXPECT_EQ(findings.trials, 16);
  EXPECT_THAT(findings.Provenance(), testing::Not(HasSubstr("an earlier release")));
  for (const JournalEntry& entry : entries) {
    EXPECT_EQ(entry.revision, kRevision);
    EXPECT_NE(entry.run, old[0].run);
  }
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
