// The journal's format and limits, and files that are no journal.

#include "mcts/store/journal.h"

#include <sys/stat.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "mcts/report/report.h"
#include "mcts/store/files.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;

// Version 1, with a value of its own in every field.
constexpr char kLine[] =
    R"({"arch":"sm_90","bit_identical":true,"command":"c","counters":[{"bank_conflicts":0.1,)"
    R"("dram":0.2,"fma":0.3,"issue":0.4,"kernel":"k1","l2":0.5,"ms":0.6,"occupancy":0.7,)"
    R"("shared":0.8,"stalls":{"barrier":0.25,"wait":0.75},"tensor":0.9}],"detail":"é\n\"",)"
    R"("elapsed_s":1.5,"gpu":"G","hash":"h","is_final":true,"line":[{"decision":"d","label":"l"}],)"
    R"("mode":"fp32","priors":[0.125],"problem":"--bias",)"
    R"("revision":7,"reward":1.25,"run":"r","seed":18446744073709551615,"size_class":"s",)"
    R"("timer":"cupti","timings":[{"d":4096,"family":"unit","kernels":[{"blocks":5000000000,)"
    R"("local_bytes":8,"ms":0.001,"name":"k2","registers":32,"shared_bytes":64,"threads":256}],)"
    R"json("ms":2.0,"reference_ms":2.5}],"toolchain":"nvcc","trace":"fuse(main)","tree":"t",)json"
    R"("verdict":"passed","version":1})";

std::string Edited(const std::string& from, const std::string& to) {
  return absl::StrReplaceAll(kLine, {{from, to}});
}

class JournalFileTest : public testing::Test {
 protected:
  absl::StatusOr<Entries> Open(const std::string& text) const {
    std::ofstream(path_) << text;
    return ReadJournal(path_, log_);
  }

  mutable std::ostringstream log_;
  const test::TemporaryFolder folder_;
  const std::filesystem::path path_ = folder_ / "journal.jsonl";
};

TEST_F(JournalFileTest, EveryFieldComesBackAsWritten) {
  EXPECT_EQ(ToJournalLine(Must(Open(kLine)).at(0)), kLine);
  const std::string advised = Edited(R"("revision")", R"("proposed":"p","revision")");
  EXPECT_EQ(ToJournalLine(Must(Open(advised)).at(0)), advised);
}

TEST_F(JournalFileTest, GivesEveryRunInOrderFromTheFileOrItsFolder) {
  ASSERT_THAT(Open(absl::StrCat(kLine, "\n{\"arch\":\n\n", Edited(R"("r")", R"("r2")"), "\r\n")),
              IsOk());
  const Entries entries = Must(ReadJournal(folder_.path()));
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[0].run, "r");
  EXPECT_EQ(entries[1].run, "r2");
  EXPECT_TRUE(Must(Open("")).empty());
}

TEST_F(JournalFileTest, ARunIsWholeThoughOthersWroteInBetweenAndItsLastLineIsDamaged) {
  const std::string other = Edited(R"("r")", R"("r2")");
  const std::string text = absl::StrCat(kLine, "\n", other, "\n", kLine, "\n", other.substr(1));
  EXPECT_EQ(Must(Open(text)).size(), 3);
  EXPECT_THAT(Must(ReadLastRun(folder_.path(), log_)),
              testing::ElementsAre(testing::Field(&JournalEntry::run, "r"), testing::_));
  EXPECT_EQ(Must(ReadNamedRun(folder_.path(), "r2")).size(), 1);
  EXPECT_EQ(Must(ReadJournal(path_, log_, /*most=*/3)).at(0).run, "r2");
}

TEST_F(JournalFileTest, IgnoresUnknownFieldsAndTheOrderOfKnownOnes) {
  EXPECT_EQ(ToJournalLine(Must(Open(Edited(R"("ms":)", R"("a":[{"b":null}], "ms":)"))).at(0)),
            kLine);
  const std::string swapped =
      Edited(R"("decision":"d","label":"l")", R"("label":"l","decision":"d")");
  EXPECT_EQ(ToJournalLine(Must(Open(swapped)).at(0)), kLine);
}

TEST_F(JournalFileTest, ALineMayLackItsCommandCountersPriorsProblemAndRevision) {
  const std::string old = absl::StrReplaceAll(
      kLine,
      {{"command", "x"}, {"counters", "y"}, {"priors", "z"}, {"problem", "w"}, {"revision", "v"}});
  const JournalEntry entry = Must(Open(old)).at(0);
  EXPECT_EQ(entry.command, "");
  EXPECT_TRUE(entry.counters.empty());
  EXPECT_TRUE(entry.priors.empty());
  EXPECT_EQ(entry.problem, "");
  EXPECT_EQ(entry.revision, 0);
  EXPECT_EQ(entry.verdict, "passed");
}

TEST_F(JournalFileTest, SkipsALineThatIsCutShortOrOfTheWrongForm) {
  std::string text = absl::StrCat(kLine, "\n");
  for (size_t length = 0; kLine[length] != 0; ++length) text.append(kLine, length) += '\n';
  for (const std::string& line :
       {Edited("verdict", "x"), Edited("256", "4294967296"), Edited("1.25", "null"),
        Edited("256", "1e300"), Edited("18446744073709551615", "-1"),
        Edited("4096", "9223372036854775808"), Edited("true", "1"), std::string(100, '['),
        Edited("0.75", "[]"), Edited("é", "\xff"), Edited(R"(:1})", R"(:"1"})"),
        std::string(4096, '\0')}) {
    absl::StrAppend(&text, line, "\n");
  }
  EXPECT_EQ(Must(Open(text)).size(), 1);
}

TEST_F(JournalFileTest, EveryReaderCountsTheDamagedLinesAndNamesThem) {
  const std::string text = absl::StrCat("\xEF\xBB\xBF", kLine, "\r\n\r\n{\"arch\":\r\n", kLine,
                                        "\njunk\n", Edited("verdict", "x"), "\n");
  EXPECT_EQ(Must(Open(text)).size(), 2);
  EXPECT_EQ(Must(ReadLastRun(folder_.path(), log_)).size(), 2);
  EXPECT_EQ(Must(ReadUnfinishedRun(folder_.path(), "c", log_)).size(), 2);
  const std::string warning =
      absl::StrCat("warning: ", path_.string(), ": skipped 3 damaged lines: lines 3, 5, 6\n");
  EXPECT_EQ(log_.str(), warning + warning + warning);
}

TEST_F(JournalFileTest, RefusesALineWithTooManyChoicesAndDumpsOneWithTheMost) {
  JournalEntry entry{.line = Path(kMaxJournalChoices, {"d", "l"})};
  EXPECT_THAT(DumpTrees(Must(Open(ToJournalLine(entry))), TreeFormat::kJson),
              testing::HasSubstr("children"));
  entry.line.resize(20'000);
  EXPECT_THAT(Open(absl::StrCat(kLine, "\n", ToJournalLine(entry))),
              FailsWith("journal.jsonl:2: the line has 20000 choices; the limit is 1000"));
  EXPECT_THAT(ReadLastRun(folder_.path()), FailsWith("journal.jsonl:2: the line has 20000"));
  EXPECT_THAT(AppendToJournal(folder_.path(), entry), FailsWith("the limits are 1000 and"));
}

TEST_F(JournalFileTest, NamesAFileThatIsNoJournal) {
  for (const char* text :
       {"#include <torch/extension.h>\n", R"({"version":1,"trees":[]})", "[1]"}) {
    EXPECT_THAT(Open(text), FailsWith("journal.jsonl is not a journal")) << text;
  }
  EXPECT_THAT(ReadJournal(folder_ / "none"), FailsWith("none: No such file"));
  EXPECT_THAT(ReadJournal("/dev/zero"), FailsWith("/dev/zero is not a regular file"));
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(ReadJournal(folder_ / "pipe"), FailsWith("pipe is not a regular file"));
}

TEST_F(JournalFileTest, NamesALaterVersionWhereverItStands) {
  EXPECT_THAT(Open(absl::StrCat("\n{\"version\":2}\n", kLine)),
              FailsWith("journal.jsonl:2: the line has format version 2"));
  EXPECT_FALSE(Open(absl::StrCat(kLine, "\n{\"version\":2}\n", kLine + 1)).ok());
  EXPECT_THAT(ReadLastRun(folder_.path()), FailsWith("journal.jsonl:2: the line has format"));
}

TEST_F(JournalFileTest, RefusesALineThatIsTooDeep) {
  const auto nested = [](size_t depth) {
    return Edited(R"({"arch")", absl::StrCat(R"({"a":)", std::string(depth - 1, '['), "0",
                                             std::string(depth - 1, ']'), R"(,"arch")"));
  };
  EXPECT_THAT(Open(nested(kMaxJournalNesting)), IsOk());
  for (const size_t depth : {kMaxJournalNesting + 1, 1'000'000}) {
    EXPECT_THAT(Open(nested(depth)), FailsWith("nested more than 32 deep"));
    EXPECT_THAT(ReadLastRun(folder_.path()), FailsWith("nested more than 32 deep"));
  }
}

TEST_F(JournalFileTest, NeitherReadsNorWritesALineThatIsTooLong) {
  std::string longest = kLine;
  longest.resize(kMaxJournalLineBytes, ' ');
  EXPECT_THAT(Open(longest), IsOk());
  EXPECT_THAT(Open(longest + " "),
              FailsWith("journal.jsonl:1: the line is longer than the limit of 16777216 bytes"));
  std::filesystem::resize_file(path_, size_t{1} << 40);  // A hole, which takes no room.
  EXPECT_THAT(ReadLastRun(folder_.path()), FailsWith("longer than the limit"));
  EXPECT_THAT(AppendToJournal(folder_.path(), {.detail = longest}), FailsWith("and 16777216"));
}

TEST_F(JournalFileTest, LinesOfAnyLengthComeBack) {
  std::vector<std::string> lines;
  for (const int length : {1, 300'000, 262'144, 262'143, 7, 900'000, 262'142}) {
    lines.emplace_back(length, 'a' + lines.size());
    ASSERT_THAT(AppendLine(path_, lines.back()), IsOk());
  }
  std::vector<std::string> read;
  const auto keep = [&](int64_t number, std::string_view line) {
    read.emplace_back(line);
    EXPECT_EQ(number, read.size());
    return absl::OkStatus();
  };
  EXPECT_THAT(ForEachLine(path_, 900'000, keep), IsOk());
  EXPECT_TRUE(read == lines);
}

TEST_F(JournalFileTest, AppendsAtOnceDoNotMix) {
  constexpr int kEach = 100;
  const auto append = [&](char letter) {
    const JournalEntry entry{.detail = std::string(20'000, letter)};
    for (int i = 0; i < kEach; ++i) EXPECT_THAT(AppendToJournal(folder_.path(), entry), IsOk());
  };
  {
    const std::jthread one(append, 'a');
    const std::jthread other(append, 'b');
  }
  EXPECT_EQ(Must(ReadJournal(path_)).size(), 2 * kEach);
}

}  // namespace
}  // namespace lora::mcts
