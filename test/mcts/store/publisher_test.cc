// When the output is replaced, and that nothing is lost.

#include "mcts/store/publisher.h"

#include <sstream>

#include "absl/strings/str_replace.h"
#include "mcts/store/files.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {
namespace {

namespace fs = std::filesystem;
using test::IsOk;
using test::Must;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Files are told apart by their first lines.
class PublisherTest : public testing::Test {
 protected:
  static constexpr char kOld[] = "// The program `lora`, optimized by lora-mcts. Do not edit.";

  static Merit Measured(double speedup) {
    return {"H100", "sm_90", "nvcc 13", false, {{"fp32/4096", speedup}, {"tf32/4096", speedup}}};
  }

  static absl::Status Offer(Publisher& publisher, const std::string& name, const Merit& merit,
                            Progress progress = Progress::kFinished) {
    return publisher.Offer(name == "baseline" ? name : WithRecord(name, merit), merit, progress);
  }

  Publisher NewRun() { return {out_, folder_ / "work", "baseline", log_}; }
  // A whole run with one offer. Returns what it says.
  std::string RunOffering(const std::string& name, const Merit& merit,
                          Progress progress = Progress::kFinished) {
    Publisher publisher = NewRun();
    EXPECT_THAT(Offer(publisher, name, merit, progress), IsOk());
    return publisher.outcome();
  }

  std::string Read(const fs::path& name) const {
    const std::string text = Must(ReadFile(folder_ / name));
    return text.substr(0, text.find('\n'));
  }

  std::vector<std::string> Backups(const std::string& name = "out.cu") const {
    std::vector<std::string> names;
    std::error_code absent;
    for (const fs::path& file : fs::directory_iterator(folder_ / (name + ".backups"), absent)) {
      names.push_back(Read(file));
    }
    return names;
  }

  test::TemporaryFolder folder_;
  const fs::path out_ = folder_ / "out.cu";
  std::ostringstream log_;
};

TEST_F(PublisherTest, OnlyABetterFileReplacesAnEarlierRunsEvenWithoutItsWorkFolder) {
  RunOffering("good", Measured(1.2));
  fs::remove_all(folder_ / "work");
  EXPECT_THAT(RunOffering("worse", Measured(1.1)), ContainsRegex("Kept .*candidate.cu"));
  EXPECT_EQ(Read(out_), "good");
  EXPECT_EQ(Read("work/candidate.cu"), "worse");
  EXPECT_THAT(RunOffering("better", Measured(1.3)), HasSubstr("Wrote"));
  fs::remove_all(folder_ / "work");
  EXPECT_EQ(Read(out_), "better");
  EXPECT_THAT(Backups(), ElementsAre("good"));
}

TEST_F(PublisherTest, AFileIsStillKnownAfterAnEditorHasSavedIt) {
  const std::string text = WithRecord("good", Measured(1.2)) + "// Mine.\n";
  ASSERT_THAT(ReplaceFile(out_, absl::StrReplaceAll(text, {{"\n", "\r\n"}})), IsOk());
  EXPECT_THAT(RunOffering("worse", Measured(1.1)), HasSubstr("scores 0.917"));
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
  EXPECT_EQ(Read(out_), "good");
}

TEST_F(PublisherTest, ServingFewerSizesIsNoGainWherePlansLoseToTheReference) {
  Merit narrow = Measured(0.9);
  narrow.speedups.erase("tf32/4096");
  Merit broad = Measured(0.6);
  for (const double tf32 : {0.6, 1.1}) {
    broad.speedups["tf32/4096"] = tf32;
    RunOffering("broad", broad);
    RunOffering("narrow", narrow);
    EXPECT_EQ(Read(out_), "broad");
  }
}

TEST_F(PublisherTest, OnlyAFinishedRunReplacesAFileThatItCannotCompareItsOwnWith) {
  Merit ours = Measured(1.1);
  ours.no_library = true;
  ours.atol = 1e-4;
  Merit fast = ours;
  fast.speedups = Measured(5).speedups;
  std::vector<Merit> others(5, fast);
  others[0].gpu = "other";
  others[1].toolchain = "other";
  others[2].no_library = false;
  others[3].atol = 0;
  others[4].speedups.clear();
  std::vector<std::string> texts = {"written by hand"};
  for (const Merit& other : others) texts.push_back(WithRecord("theirs", other));

  for (const std::string& text : texts) {
    ASSERT_THAT(ReplaceFile(out_, text), IsOk());
    RunOffering("ours", ours, Progress::kOnTheWay);
    RunOffering("ours", ours, Progress::kCutShort);
    RunOffering("baseline", ours);
    EXPECT_EQ(Must(ReadFile(out_)), text);
    RunOffering("ours", ours);
    EXPECT_EQ(Read(out_), "ours");
  }
  EXPECT_EQ(Backups().size(), texts.size());
}

TEST_F(PublisherTest, AFlawedFileYieldsToAnyPlanButNeverToTheBaseline) {
  std::vector<Merit> flawed(3, Measured(5));
  flawed[0].atol = 1e-4;
  flawed[1].problem = "--in-features 8";
  flawed[2].revision = kRevision - 1;
  const std::pair<std::string, const char*> files[] = {
      {WithRecord("loose", flawed[0]), "less accurate"},
      {WithRecord("layer", flawed[1]), "another problem"},
      {WithRecord("faulty", flawed[2]), "an earlier release"},
      {kOld, "an earlier release"}};
  Merit estimated = Measured(1.1);
  estimated.gpu.clear();

  for (const auto& [text, flaw] : files) {
    ASSERT_THAT(ReplaceFile(out_, text), IsOk());
    EXPECT_THAT(RunOffering("baseline", {}, Progress::kCutShort), HasSubstr(flaw));
    Publisher publisher = NewRun();
    EXPECT_THAT(Offer(publisher, "baseline", {}), test::FailsWith(flaw));
    EXPECT_EQ(Must(ReadFile(out_)), text);

    log_.str("");
    ASSERT_THAT(Offer(publisher, "ours", estimated, Progress::kOnTheWay), IsOk());
    ASSERT_THAT(publisher.SetFallbacks({}), IsOk());
    EXPECT_EQ(Read(out_), "ours");
    EXPECT_THAT(log_.str(), HasSubstr(flaw));
    EXPECT_FALSE(exists(folder_ / "work/fallbacks/1.cu"));
  }
  EXPECT_THAT(Backups(), testing::UnorderedElementsAre("loose", "layer", "faulty", kOld));
}

TEST_F(PublisherTest, ARecordInTheWorkFolderIsReadAndItsSpeedSavesNoFile) {
  const std::string common = R"("gpu": "H100", "arch": "sm_90", "toolchain": "nvcc 13",
      "no_library": false, "speedups": {"fp32/4096": 9})";
  const std::pair<std::string, const char*> records[] = {
      {R"({"version": 3, "rtol": 0, "atol": 0, "problem": "", )", "an earlier release"},
      {R"({"version": 3, "rtol": 0, "atol": 0, "problem": "--bias", )", "another problem"}};
  for (const auto& [start, flaw] : records) {
    ASSERT_THAT(ReplaceFile(out_, "old"), IsOk());
    ASSERT_THAT(
        ReplaceFile(folder_ / "work/published" / (HashOf("old") + ".json"), start + common + "}"),
        IsOk());
    log_.str("");
    RunOffering("slower", Measured(1.1), Progress::kOnTheWay);
    EXPECT_EQ(Read(out_), "slower");
    EXPECT_THAT(log_.str(), HasSubstr(flaw));
  }
}

TEST_F(PublisherTest, SavesNeitherTheBaselineNorItsOwnFile) {
  ASSERT_THAT(ReplaceFile(out_, "baseline"), IsOk());
  Publisher publisher = NewRun();
  ASSERT_THAT(Offer(publisher, "early", Measured(1.5), Progress::kOnTheWay), IsOk());
  ASSERT_THAT(Offer(publisher, "retimed", Measured(1.4)), IsOk());
  EXPECT_EQ(Read(out_), "retimed");
  EXPECT_THAT(Backups(), IsEmpty());
}

TEST_F(PublisherTest, PutsBackAFileThatTheRemeasurementShowsToBeBetter) {
  RunOffering("good", Measured(1.2));
  for (const char* last : {"retimed", "baseline"}) {
    Publisher publisher = NewRun();
    ASSERT_THAT(Offer(publisher, "lucky", Measured(1.3), Progress::kOnTheWay), IsOk());
    EXPECT_EQ(Read(out_), "lucky");
    ASSERT_THAT(Offer(publisher, last, Measured(1.1)), IsOk());
    EXPECT_EQ(Read(out_), "good");
  }
}

TEST_F(PublisherTest, TheFirstFallbackIsTheFileThatLost) {
  RunOffering("good", Measured(1.2));
  for (const auto& [speedup, loser] : {std::pair(1.1, "new"), std::pair(1.3, "good")}) {
    Publisher publisher = NewRun();
    ASSERT_THAT(Offer(publisher, "new", Measured(speedup)), IsOk());
    ASSERT_THAT(publisher.SetFallbacks({"plain"}), IsOk());
    EXPECT_EQ(Read("work/fallbacks/1.cu"), loser);
    EXPECT_EQ(Read("work/fallbacks/2.cu"), "plain");
  }
}

TEST_F(PublisherTest, WritesThroughLinksAndKeepsTheMode) {
  fs::create_directory(folder_ / "kept");
  fs::create_symlink("kept/link.cu", out_);
  fs::create_symlink("real.cu", folder_ / "kept/link.cu");
  RunOffering("first", Measured(1.1));
  const fs::perms mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(out_, mode);
  RunOffering("second", Measured(1.2));
  EXPECT_TRUE(is_symlink(out_));
  EXPECT_EQ(Read("kept/real.cu"), "second");
  EXPECT_EQ(status(out_).permissions(), mode);
  ASSERT_THAT(Backups("kept/real.cu"), ElementsAre("first"));
  EXPECT_EQ(fs::directory_iterator(folder_ / "kept/real.cu.backups")->status().permissions(), mode);
}

TEST_F(PublisherTest, ReplacesNothingThatItCannotSave) {
  ASSERT_THAT(ReplaceFile(out_, "mine"), IsOk());
  ASSERT_THAT(ReplaceFile(folder_ / "out.cu.backups", "no folder"), IsOk());
  EXPECT_THAT(NewRun().Overwrite("new"), test::FailsWith("out.cu.backups"));
  EXPECT_EQ(Read(out_), "mine");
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
