// What a report finds in made-up entries, and what it writes. test_report.py has the browser.

#include "mcts/report/report.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/strings/str_join.h"
#include "mcts/report/findings.h"
#include "mcts/store/files.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// The labels "a(main, x=1)" and "no a(main)" both answer the decision "a(main)".
JournalEntry Trial(const std::vector<std::string>& labels, double reward) {
  JournalEntry entry{.run = "run-1", .tree = "tree", .mode = "fp32", .gpu = "GPU", .arch = "sm_86"};
  for (const std::string& label : labels) {
    const std::string move = label.starts_with("no ") ? label.substr(3) : label;
    entry.line.push_back({move.substr(0, move.find_first_of(",)")) + ")", label});
  }
  entry.hash = entry.trace = absl::StrJoin(labels, "; ");
  entry.verdict = reward > 0 ? "passed" : "wrong";
  entry.reward = reward;
  if (reward > 0) entry.timings = {{4096, "unit", 2 / reward, 2, {{"plan::main", 2 / reward}}}};
  return entry;
}

JournalEntry Retimed(const JournalEntry& trial, double reward) {
  JournalEntry entry = Trial({}, reward);
  entry.hash = trial.hash;
  entry.is_final = true;
  return entry;
}

Winner WinnerOf(const Entries& entries) {
  return Examine(entries).trees.at(0).winner.value_or(Winner());
}

std::string MarkdownOf(const Entries& entries) { return AsMarkdown(Examine(entries)); }

TEST(GainTest, IsTakenAgainstTheNearestLineThatChoseOtherwise) {
  const Entries entries = {Trial({"a(main, x=1)", "b(main)", "c(main)", "d(main)"}, 3),
                           Trial({"a(main, x=3)", "no b(main)", "c(main)", "d(main)"}, 2.5),
                           Trial({"a(main, x=2)", "b(main)", "c(main)", "d(main)"}, 2),
                           Trial({"a(main, x=1)", "b(main)", "no c(main)", "d(main)"}, 0)};
  const std::string text = MarkdownOf(entries);
  EXPECT_THAT(text, HasSubstr("| `a(main, x=1)` | +50.0% | `a(main, x=2)` | 0 |"));
  EXPECT_THAT(text, HasSubstr("| `b(main)` | +20.0% | `no b(main)` | 1 |"));
  EXPECT_THAT(text, HasSubstr("| `c(main)` | not measured |  |  | no other choice passed |"));
  EXPECT_THAT(text, Not(HasSubstr("| `d(main)`")));
  EXPECT_THAT(text, HasSubstr("No other choice was tried for 1 of the trace's moves"));
}

TEST(GainTest, AnotherPairThatDiffersInOneDecisionBeatsADistantRival) {
  Entries entries = {Trial({"a(main)", "b(main, x=1)"}, 4), Trial({"a(main)", "b(main, x=2)"}, 3),
                     Trial({"no a(main)", "b(main, x=2)", "no c(main)"}, 2)};
  EXPECT_THAT(
      MarkdownOf(entries),
      HasSubstr(
          "| `a(main)` | +50.0% | `no a(main)` | 0 † | `main` on `unit`: `ms 1.000 → 0.667`"));
  entries.push_back(Trial({"no a(main)", "b(main, x=1)"}, 1));
  EXPECT_THAT(MarkdownOf(entries), HasSubstr("| `a(main)` | +300.0% | `no a(main)` | 0 |"));
}

TEST(GainTest, CountsTheMovesThatOnlyOneLineWasOffered) {
  const Entries entries = {Trial({"a(main)", "b(main)", "no c(main)"}, 2),
                           Trial({"no a(main)", "d(main)", "no e(main)"}, 1)};
  const Winner winner = WinnerOf(entries);
  EXPECT_THAT(winner.steps.at(0).rivals.at(0).other_differences,
              testing::UnorderedElementsAre("no b(main)", "d(main)"));
  EXPECT_THAT(winner.steps.at(1).rivals, IsEmpty());
}

TEST(GainTest, AmongEquallyNearLinesPrefersNoMoveAndThenTheFastest) {
  const Entries entries = {Trial({"a(main, x=1)"}, 4), Trial({"a(main, x=2)"}, 0),
                           Trial({"a(main, x=3)"}, 2), Trial({"a(main, x=4)"}, 3),
                           Trial({"no a(main)"}, 1)};
  const Winner winner = WinnerOf(entries);
  std::vector<double> rewards;
  for (const Rival& rival : winner.steps.at(0).rivals) rewards.push_back(rival.outcome->reward);
  EXPECT_THAT(rewards, ElementsAre(1, 3, 2, 0));
}

TEST(GainTest, AMoveThatChangesNoCodeGainsNothing) {
  Entries entries = {Trial({"no a(main)"}, 0), Trial({"a(main)"}, 2)};
  entries[0].verdict = kMergedVerdict;
  entries[0].hash = entries[1].hash;
  EXPECT_THAT(MarkdownOf(entries), HasSubstr("| +0.0% | `no a(main)` | 0 | the same code |"));
  EXPECT_THAT(Examine(entries).failures, IsEmpty());
}

TEST(WinnerTest, TheRemeasurementDecidesButGainsCompareTrialWithTrial) {
  Entries entries = {Trial({"a(main)"}, 2), Trial({"no a(main)"}, 2.5)};
  entries.push_back(Retimed(entries[0], 2.2));
  entries.push_back(Retimed(entries[1], 0));
  const std::string text = MarkdownOf(entries);
  EXPECT_THAT(text, HasSubstr("### `tree`: 2.200×"));
  EXPECT_THAT(text, HasSubstr("| `a(main)` | -20.0% |"));
  EXPECT_THAT(text, HasSubstr("moved their speedups by 10.0%"));
  EXPECT_THAT(text, HasSubstr("`tree, in the re-measurement`"));

  entries[2] = Retimed(entries[0], 0);
  EXPECT_THAT(MarkdownOf(entries), HasSubstr("No plan passed."));
}

TEST(WinnerTest, AResumedRunKeepsCountingAndOutlivesItsEarlierRemeasurement) {
  Entries entries = {Trial({"a(main)"}, 2)};
  entries.push_back(Retimed(entries[0], 2));
  entries.push_back(Trial({"no a(main)"}, 3));
  entries[0].elapsed_s = 50;
  entries[1].elapsed_s = 60;
  entries[2].elapsed_s = 5;
  EXPECT_EQ(Examine(entries).seconds, 65);
  EXPECT_EQ(WinnerOf(entries).result, &entries[2]);
}

TEST(CountersTest, ExplainTheMovesOwnKernelAndGiveTheLimit) {
  Entries entries = {Trial({"pad(main)"}, 2), Trial({"no pad(main)"}, 1)};
  const profiler::Counters copy{.kernel = "plan::copy", .ms = 3, .dram = 0.4};
  entries[0].counters = {copy, {.kernel = "plan::main", .ms = 1, .tensor = 0.8, .shared = 0.7}};
  EXPECT_THAT(MarkdownOf(entries), HasSubstr("`ms 2.000 → 1.000`; no counters to compare"));

  entries[1].counters = {
      copy, {.kernel = "plan::main", .ms = 2, .tensor = 0.4, .shared = 0.9, .bank_conflicts = 0.5}};
  const std::string text = MarkdownOf(entries);
  EXPECT_THAT(text, HasSubstr("`main` on `unit`: `limited by bank conflicts → tensor pipe`, "
                              "`bank conflicts 50% → 0%`, `tensor pipe 40% → 80%` |"));
  EXPECT_THAT(text, HasSubstr("reach 50% of the hardware limit"));
  EXPECT_THAT(text, HasSubstr("| `main` | 1.000 | 80% | tensor pipe |"));
}

TEST(CountersTest, AStepIsFoundUnderItsEmittedNameOrElseTheLongestKernelStandsIn) {
  JournalEntry entry = Trial({}, 1);
  entry.timings[0].kernels = {{"plan::pack_kernel", 1}, {"plan::main_kernel", 5}};
  EXPECT_EQ(Compare(entry, entry, "tile_blocks(pack)").kernel, "pack_kernel");
  EXPECT_EQ(Compare(entry, entry, "fuse(up)").kernel, "main_kernel");
}

TEST(CountersTest, AKernelIsReadOnTheInputsThatGiveItWork) {
  const auto trial = [](double fast_ms, double exact_ms) {
    JournalEntry entry = Trial({}, 1);
    entry.timings = {{4096, "unit", 1, 1, {{"fast", 0.001 * fast_ms}, {"exact", exact_ms}}},
                     {4096, "scaled", 1, 1, {{"fast", fast_ms}, {"exact", 0.001}}}};
    entry.counters = {{.kernel = "fast", .l2 = fast_ms / 10}, {.kernel = "exact", .ms = exact_ms}};
    return entry;
  };
  const Evidence fast = Compare(trial(4, 6), trial(2, 5), "pad(fast)");
  EXPECT_EQ(fast.family, "scaled");
  EXPECT_THAT(fast.Highlights(), ElementsAre("ms 4.000 → 2.000"));
  const Evidence exact = Compare(trial(4, 6), trial(2, 5), "pad(exact)");
  EXPECT_THAT(exact.Highlights(), ElementsAre("ms 6.000 → 5.000"));
  EXPECT_TRUE(exact.has_both_counters);
}

TEST(DescriptionTest, SaysWhatThePlanDoesAndWhichKernelCounts) {
  JournalEntry entry{
      .trace =
          "library(down); fuse(up); split_precision(main); repair(main); "
          "tile_blocks(main); tile_blocks(main_scan, m=8); tile_blocks(main_fast, n=256); "
          "warp_groups(main_fast); specialise(main_fast, stages=3)"};
  entry.timings = {{4096, "unit", 1, 1, {{"main_kernel", 9}, {"main_fast_kernel", 2}}}};
  EXPECT_EQ(
      DescribePlan(entry),
      "The plan fuses `up` with what follows; multiplies narrower parts of `main`'s operands "
      "(f16x3) on tensor cores and recomputes the outputs that it flags; computes `main_fast` "
      "in tiles of 128 x 256 by wgmma, from 3 stages that producer warps fill by TMA; and "
      "leaves `down` to the library.");
  EXPECT_EQ(DescribePlan({.trace = "gone(main)"}), "");
}

TEST(CountersTest, TheirAbsenceIsSaidAndEstimatesAreLabelled) {
  Entries entries = {Trial({"a(main)"}, 2), Trial({"no a(main)"}, 1)};
  EXPECT_THAT(MarkdownOf(entries), HasSubstr("unknown. Counters were not read in any trial"));
  EXPECT_THAT(MarkdownOf(entries), Not(HasSubstr("estimate")));
  entries[1].counters = {{.kernel = "main", .ms = 1}};
  EXPECT_THAT(MarkdownOf(entries), HasSubstr("unknown. Counters were not read for this plan"));
  for (JournalEntry& entry : entries) entry.gpu = "";
  for (const char* words : {"NOT MEASURED", "Gain (estimate)", "since no GPU was used"}) {
    EXPECT_THAT(MarkdownOf(entries), HasSubstr(words));
  }
}

TEST(FailuresTest, AreGroupedByVerdictAndByMessageWithoutItsNumbers) {
  Entries entries(4, Trial({}, 0));
  entries[0].verdict = kDeadEndVerdict;
  entries[1].detail = "never written";
  entries[2].detail = "d = 17: off by 3";
  entries[3].detail = "d = 4096: off by -1.5e-04";
  const std::vector<FailureKind> kinds = Examine(entries).failures;
  ASSERT_EQ(kinds.size(), 2);
  EXPECT_EQ(kinds[0].verdict, "wrong");
  EXPECT_EQ(kinds[0].count, 3);
  ASSERT_EQ(kinds[0].causes.size(), 2);
  EXPECT_EQ(kinds[0].causes[0].second, &entries[2]);
  EXPECT_EQ(Examine(entries).trials, 3);
}

TEST(PageTest, HoldsTheIrAfterEachDecisionUntilAMoveIsRefused) {
  const Entries entries = {Trial({"no merge(sum)", "library(down)", "gone(main)", "fuse(up)"}, 1)};
  const std::string page = AsPage(ir::LoraProblem(), Examine(entries));
  std::istringstream data(page.substr(page.find(R"({"counts")")));
  nlohmann::json json;
  data >> json;
  const nlohmann::json& winner = json["trees"][0]["winner"];
  ASSERT_EQ(winner["programs"].size(), 3);
  EXPECT_EQ(winner["programs"][0], winner["programs"][1]);
  EXPECT_NE(winner["programs"][1], winner["programs"][2]);
  EXPECT_THAT(winner["replayError"].get<std::string>(), HasSubstr("there is no pass `gone`"));
}

TEST(AwkwardTextTest, NeitherEndsAScriptNorACell) {
  Entries entries = {Trial({}, 0)};
  entries[0].detail = "</script><!--\n`x` | \xff\\";
  const std::string page = AsPage(ir::LoraProblem(), Examine(entries));
  EXPECT_THAT(page, HasSubstr(R"(\u003c/script>\u003c!-- `x` | �\\")"));
  EXPECT_THAT(MarkdownOf(entries), HasSubstr(R"(| `` </script><!-- `x`  ``\|` �\` |)"));
}

class ReportTest : public testing::Test {
 protected:
  void Append(const std::string& run, double reward) {
    JournalEntry entry = Trial({"library(down)"}, reward);
    entry.run = run;
    ASSERT_THAT(AppendToJournal(folder_.path(), entry), IsOk());
  }
  void ReportSearchOf(const std::string& run) {
    ReportSearch(problem_, folder_.path(), run, out_, log_);
  }
  std::string Read(const std::string& name) const { return Must(ReadFile(folder_ / name)); }

  const ir::Problem problem_ = ir::LoraProblem();
  test::TemporaryFolder folder_;
  std::ostringstream out_;
  std::ostringstream log_;
};

TEST_F(ReportTest, ASearchReportsItselfThoughAnotherRunWroteLast) {
  Append("mine", 1.1);
  Append("other", 0);
  Append("mine", 0);
  Append("other", 1.2);
  ReportSearchOf("mine");
  EXPECT_THAT(out_.str(), HasSubstr("The report of run mine is in " + folder_.path().string()));
  EXPECT_THAT(Read("output.md"), HasSubstr("| `tree` | 2 | 1 | 1.100× |"));
  EXPECT_THAT(Read("report.html"), HasSubstr("Run mine"));

  ASSERT_THAT(ReportLastRun(problem_, folder_.path(), out_), IsOk());
  EXPECT_THAT(Read("output.md"), HasSubstr("Run `other`"));
}

TEST_F(ReportTest, ASearchWithNoTrialDoesNotPassAnEarlierRunOffAsItsOwn) {
  Append("earlier", 1.1);
  ReportSearchOf("");
  EXPECT_THAT(Read("output.md"), HasSubstr("No trial finished"));
  EXPECT_THAT(Read("report.html"), Not(HasSubstr("Run earlier")));
}

TEST_F(ReportTest, AFailedSearchLeavesWhatTheJournalHas) {
  ReportSearch(problem_, folder_.path(), {}, log_, log_);
  EXPECT_EQ(log_.str(), "");
  Append("mine", 1.1);
  ReportSearch(problem_, folder_.path(), {}, log_, log_);
  EXPECT_THAT(Read("output.md"), HasSubstr("Run `mine`"));
}

TEST_F(ReportTest, NamesWhatIsMissingOrCannotBeWritten) {
  EXPECT_THAT(ReportLastRun(problem_, folder_.path(), out_), FailsWith("no trial to report in"));
  Append("mine", 1.1);
  create_directory(folder_ / "output.md");
  EXPECT_THAT(ReportLastRun(problem_, folder_.path(), out_), FailsWith("output.md: Is a dir"));
  EXPECT_THAT(Read("report.html"), HasSubstr("Run mine"));
  EXPECT_EQ(out_.str(), "");
}

}  // namespace
}  // namespace lora::mcts
