// The work folder's files: the journal, and the trees shown from it.

#include <fstream>

#include "absl/strings/str_split.h"
#include "mcts/report/plain_text.h"
#include "mcts/report/report.h"
#include "mcts/store/files.h"
#include "mcts/store/journal.h"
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
  JournalEntry entry{.run = "run-1",
                     .tree = "fp32_tree",
                     .mode = "fp32",
                     .gpu = "Fake GPU",
                     .revision = kRevision};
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
  const Entries entries = Must(ReadLastRun(folder.path()));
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

Entries SmallSearch() {
  Entries entries = {Entry({"merge"}, 0), Entry({"tile", "two"}, 1), Entry({"tile", "three"}, 1.25),
                     Entry({"tile", "same"}, 0)};
  entries[0].detail = R"(said "no" \ twice)";
  entries[3].verdict = kMergedVerdict;
  entries[3].hash = entries[1].hash;
  return entries;
}

TEST(TreeDumpTest, TextMarksTheBestPathAndGivesCauses) {
  const std::string text = DumpTrees(SmallSearch(), TreeFormat::kText);
  EXPECT_THAT(text, ContainsRegex(R"(\* tile +3 +1\.250 +1\.600 ms)"));
  EXPECT_THAT(text, ContainsRegex(R"(\* three +1 +1\.250)"));
  EXPECT_THAT(text, ContainsRegex("or merge +1 +- wrong: said"));
  EXPECT_THAT(text, Not(HasSubstr("* two")));
}

TEST(TreeDumpTest, TextOpensOnTheWinnerFoldsAndFits) {
  std::string wide = "wide(main";
  for (int i = 0; i < 40; ++i) wide += ", é=1";
  Entries entries = SmallSearch();
  for (const char* last : {"retimed", "lucky", "failed"}) {
    JournalEntry& entry = entries.emplace_back(Entry({"only", wide, wide + last}, 2));
    entry.tree = "winning";
    entry.hash = last;
  }
  entries[5].reward = 2.1;
  entries[6].reward = 0;
  entries[6].detail = wide;
  entries.push_back(entries[4]);
  entries.back().is_final = true;

  const std::string text = DumpTrees(entries, TreeFormat::kText);
  EXPECT_THAT(text, ContainsRegex("failure\n\nwinning +3 "));
  EXPECT_THAT(text, HasSubstr("  ... 2 decisions: only; wide(main"));
  EXPECT_THAT(text, ContainsRegex(R"(\* wide[^*]* 2\.000 .*retimed.*or wide.*lucky.*failed)"));
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    EXPECT_EQ(OneLine(std::string(line), 160), line);
  }
}

TEST(TreeDumpTest, DotEscapesAndJsonGivesAMergedLeafItsTwinsValue) {
  EXPECT_THAT(DumpTrees(SmallSearch(), TreeFormat::kDot), HasSubstr(R"(said \"no\" \\ twice)"));
  EXPECT_THAT(DumpTrees(SmallSearch(), TreeFormat::kJson),
              HasSubstr(R"("move":"same","ms":2.0,"trace":"","value":1.0,"verdict":"merged")"));
}

}  // namespace
}  // namespace lora::mcts
