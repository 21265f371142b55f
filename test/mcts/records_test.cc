// The work folder's files: the journal, the trees shown from it, and the published file's record.

#include <fstream>
#include <sstream>

#include "mcts/files.h"
#include "mcts/journal.h"
#include "mcts/publisher.h"
#include "mcts/tree_dump.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

JournalEntry Entry(const std::vector<std::string>& labels, double reward) {
  JournalEntry entry{.run = "run-1", .tree = "fp32_tree", .mode = "fp32", .gpu = "Fake GPU"};
  for (const std::string& label : labels) {
    entry.line.push_back({"decision", label});
    entry.hash += label;
  }
  entry.verdict = reward > 0 ? "passed" : "wrong";
  entry.reward = reward;
  if (reward > 0)
    entry.timings = {{4096, "unit", 2 / reward, 2, {{.name = "main", .threads = 256}}}};
  return entry;
}

TEST(JournalTest, ReadsBackTheLastRunAlone) {
  const test::TemporaryFolder folder;
  EXPECT_TRUE(Must(ReadLastRun(folder.path())).empty());
  JournalEntry other = Entry({"a"}, 1);
  other.run = "run-10";
  for (const JournalEntry& entry : {other, Entry({"b"}, 2), other, Entry({"c"}, 0)}) {
    ASSERT_THAT(AppendToJournal(folder.path(), entry), IsOk());
  }
  const std::vector<JournalEntry> entries = Must(ReadLastRun(folder.path()));
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[0].line[0].label, "b");
  EXPECT_EQ(entries[0].timings[0].kernels[0].threads, 256);
  EXPECT_EQ(entries[1].verdict, "wrong");
}

TEST(JournalTest, ATornLineCostsOnlyItself) {
  const test::TemporaryFolder folder;
  ASSERT_THAT(AppendToJournal(folder.path(), Entry({"a"}, 1)), IsOk());
  std::ofstream(folder / "journal.jsonl", std::ios::app) << R"({"run":"run-1","ver)";
  EXPECT_EQ(Must(ReadLastRun(folder.path())).size(), 1);
  JournalEntry next = Entry({"b"}, 0);
  next.detail = "not UTF-8: \xff";
  ASSERT_THAT(AppendToJournal(folder.path(), next), IsOk());
  EXPECT_EQ(Must(ReadLastRun(folder.path())).size(), 2);
}

TEST(JournalTest, NamesANewerVersionAndCanGoOnAfterIt) {
  const test::TemporaryFolder folder;
  ASSERT_THAT(AppendLine(folder / "journal.jsonl", R"({"version":2})"), IsOk());
  EXPECT_THAT(ReadLastRun(folder.path()), FailsWith("format version 2"));
  ASSERT_THAT(AppendToJournal(folder.path(), Entry({"a"}, 1)), IsOk());
  EXPECT_EQ(Must(ReadLastRun(folder.path())).size(), 1);
}

std::vector<JournalEntry> SmallSearch() {
  std::vector<JournalEntry> entries = {Entry({"merge"}, 0), Entry({"tile", "two"}, 1),
                                       Entry({"tile", "three"}, 1.25), Entry({"tile", "same"}, 0)};
  entries[0].detail = R"(said "no" \ twice)";
  entries[3].verdict = kMergedVerdict;
  entries[3].hash = entries[1].hash;
  return entries;
}

TEST(TreeDumpTest, TextMarksTheBestLineAndGivesCauses) {
  const std::string text = DumpTrees(SmallSearch(), TreeFormat::kText);
  EXPECT_THAT(text, ContainsRegex(R"(\* tile +3 +1\.250 +1\.600 ms)"));
  EXPECT_THAT(text, ContainsRegex(R"(\* three +1 +1\.250)"));
  EXPECT_THAT(text, ContainsRegex("or merge +1 +- wrong: said"));
  EXPECT_THAT(text, Not(HasSubstr("* two")));
}

TEST(TreeDumpTest, DotEscapesAndJsonGivesAMergedLeafItsTwinsValue) {
  EXPECT_THAT(DumpTrees(SmallSearch(), TreeFormat::kDot), HasSubstr(R"(said \"no\" \\ twice)"));
  EXPECT_THAT(DumpTrees(SmallSearch(), TreeFormat::kJson),
              HasSubstr(R"("move":"same","ms":2.0,"trace":"","value":1.0,"verdict":"merged")"));
}

class PublisherTest : public testing::Test {
 protected:
  static Merit Measured(double speedup) {
    return {"H100", "sm_90", "nvcc 13", false, {{"fp32/4096", speedup}, {"tf32/4096", speedup}}};
  }

  Publisher NewRun() { return {folder_ / "out.cu", folder_ / "work", "baseline", log_}; }
  // A whole run with one offer. Returns what it says.
  std::string RunOffering(const std::string& text, const Merit& merit, bool is_final = true) {
    Publisher publisher = NewRun();
    EXPECT_THAT(publisher.Offer(text, merit, is_final), IsOk());
    return publisher.outcome();
  }

  std::string Read(const std::string& name) { return Must(ReadFile(folder_ / name)); }
  std::string SavedCopyOf(const std::string& text) {
    return ReadFile(folder_ / "work/replaced" / (HashOf(text) + ".cu")).value_or("none");
  }

  test::TemporaryFolder folder_;
  std::ostringstream log_;
};

TEST_F(PublisherTest, OnlyABetterFileReplacesAnEarlierRuns) {
  RunOffering("good", Measured(1.2));
  EXPECT_THAT(RunOffering("worse", Measured(1.1)), ContainsRegex("Kept .*candidate.cu"));
  EXPECT_EQ(Read("out.cu"), "good");
  EXPECT_EQ(Read("work/candidate.cu"), "worse");
  EXPECT_THAT(RunOffering("better", Measured(1.3)), HasSubstr("Wrote"));
  EXPECT_EQ(Read("out.cu"), "better");
  EXPECT_EQ(SavedCopyOf("good"), "good");
}

TEST_F(PublisherTest, KeepsAMeasuredFileFromRunsThatKnowLess) {
  RunOffering("good", Measured(1.2));
  Merit estimated = Measured(9);
  estimated.gpu.clear();
  EXPECT_THAT(RunOffering("guess", estimated), HasSubstr("measured nothing"));
  EXPECT_THAT(RunOffering("baseline", {}), HasSubstr("found no plan"));
  Merit one_mode = Measured(1.3);
  one_mode.speedups.erase("tf32/4096");
  RunOffering("half", one_mode);
  EXPECT_EQ(Read("out.cu"), "good");
}

TEST_F(PublisherTest, ServingFewerSizesIsNoGainWherePlansLoseToTheReference) {
  Merit narrow = Measured(0.9);
  narrow.speedups.erase("tf32/4096");
  Merit broad = Measured(0.6);
  for (const double tf32 : {0.6, 1.1}) {
    broad.speedups["tf32/4096"] = tf32;
    RunOffering("broad", broad);
    RunOffering("narrow", narrow);
    EXPECT_EQ(Read("out.cu"), "broad");
  }
}

TEST_F(PublisherTest, AnotherPlatformsScoreDoesNotCount) {
  for (const auto field : {&Merit::gpu, &Merit::toolchain}) {
    Merit elsewhere = Measured(5);
    elsewhere.*field = "other";
    RunOffering("theirs", elsewhere);
    RunOffering("ours", Measured(1.1));
    EXPECT_EQ(Read("out.cu"), "ours");
  }
  EXPECT_EQ(SavedCopyOf("theirs"), "theirs");
}

TEST_F(PublisherTest, NoLibraryReplacesAFasterLibraryFileOnlyAtTheEnd) {
  RunOffering("library", Measured(1.2));
  Merit generated = Measured(0.9);
  generated.no_library = true;
  RunOffering("generated", generated, /*is_final=*/false);
  EXPECT_EQ(Read("out.cu"), "library");
  RunOffering("generated", generated);
  EXPECT_EQ(Read("out.cu"), "generated");
}

TEST_F(PublisherTest, AFileOfAnotherAccuracyIsNotBetter) {
  Merit loose = Measured(2);
  loose.atol = 1e-4;
  RunOffering("loose", loose);
  RunOffering("exact", Measured(1.1), /*is_final=*/false);
  EXPECT_EQ(Read("out.cu"), "exact");

  loose.speedups = Measured(1.05).speedups;
  RunOffering("loose", loose, /*is_final=*/false);
  EXPECT_EQ(Read("out.cu"), "exact");
  RunOffering("loose", loose);
  EXPECT_EQ(Read("out.cu"), "loose");

  RunOffering("baseline", {}, /*is_final=*/false);
  EXPECT_EQ(Read("out.cu"), "loose");
  RunOffering("baseline", {});
  EXPECT_EQ(Read("out.cu"), "baseline");
  EXPECT_EQ(SavedCopyOf("loose"), "loose");
}

TEST_F(PublisherTest, ReadsARecordOfVersion1AsOfTheDefaultTolerances) {
  ASSERT_THAT(ReplaceFile(folder_ / "out.cu", "old"), IsOk());
  ASSERT_THAT(ReplaceFile(folder_ / "work/published" / (HashOf("old") + ".json"),
                          R"({"version": 1, "gpu": "H100", "arch": "sm_90", "toolchain": "nvcc 13",
                              "no_library": false, "speedups": {"fp32/4096": 2}})"),
              IsOk());
  Merit worse = Measured(1.1);
  worse.rtol = worse.atol = 1e-4;
  EXPECT_THAT(RunOffering("worse", worse), HasSubstr("from an earlier run"));
}

TEST_F(PublisherTest, ReadsARecordOfVersion2AsOfTheDefaultProblem) {
  ASSERT_THAT(ReplaceFile(folder_ / "out.cu", "old"), IsOk());
  ASSERT_THAT(ReplaceFile(folder_ / "work/published" / (HashOf("old") + ".json"),
                          R"({"version": 2, "gpu": "H100", "arch": "sm_90", "toolchain": "nvcc 13",
                              "no_library": false, "speedups": {"fp32/4096": 2},
                              "rtol": 0, "atol": 0})"),
              IsOk());
  EXPECT_THAT(RunOffering("worse", Measured(1.1)), HasSubstr("from an earlier run"));
}

TEST_F(PublisherTest, AFileForAnotherProblemIsNotBetter) {
  RunOffering("square", Measured(2));
  Merit layer = Measured(1.1);
  layer.problem = "--in-features 8";
  RunOffering("layer", layer);
  EXPECT_EQ(Read("out.cu"), "layer");
  EXPECT_EQ(SavedCopyOf("square"), "square");
}

TEST_F(PublisherTest, SavesAFileThatItDoesNotKnowButNotTheBaselineOrItsOwn) {
  ASSERT_THAT(ReplaceFile(folder_ / "out.cu", "baseline"), IsOk());
  Publisher publisher = NewRun();
  ASSERT_THAT(publisher.Offer("early", Measured(1.5), false), IsOk());
  ASSERT_THAT(publisher.Offer("retimed", Measured(1.4), true), IsOk());
  EXPECT_EQ(Read("out.cu"), "retimed");
  EXPECT_FALSE(exists(folder_ / "work/replaced"));

  ASSERT_THAT(ReplaceFile(folder_ / "out.cu", "edited by hand"), IsOk());
  RunOffering("next", Measured(1));
  EXPECT_EQ(SavedCopyOf("edited by hand"), "edited by hand");
  EXPECT_THAT(log_.str(), HasSubstr("is saved as"));
}

TEST_F(PublisherTest, LeavesNoFallbackOfAnEarlierRun) {
  ASSERT_THAT(NewRun().SetFallbacks({"one", "two"}), IsOk());
  ASSERT_THAT(NewRun().SetFallbacks({"new"}), IsOk());
  EXPECT_EQ(Read("work/fallbacks/1.cu"), "new");
  EXPECT_FALSE(exists(folder_ / "work/fallbacks/2.cu"));

  // As a kill in the middle of removing them leaves it.
  ASSERT_THAT(ReplaceFile(folder_ / "work/fallbacks/3.cu", "three"), IsOk());
  ASSERT_THAT(NewRun().SetFallbacks({}), IsOk());
  EXPECT_TRUE(is_empty(folder_ / "work/fallbacks"));
}

}  // namespace
}  // namespace lora::mcts
