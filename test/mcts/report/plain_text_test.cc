#include "mcts/report/plain_text.h"

#include <gmock/gmock.h>

#include "mcts/report/report.h"

namespace lora::mcts {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

TEST(OneLineTest, KeepsUtf8AndBlanksControlCharacters) {
  EXPECT_EQ(OneLine("‘Bᵀ’ \\ \"😀\""), "‘Bᵀ’ \\ \"😀\"");
  EXPECT_EQ(OneLine("a\r\nb\0c\x1b[0m\xc2\x85!"s), "a  b c [0m !");
  EXPECT_EQ(OneLine("\xc2\xa0\xef\xbf\xbf\x7f"), "\xc2\xa0  ");
}

TEST(OneLineTest, ReplacesWhatIsNotUtf8) {
  EXPECT_EQ(OneLine("\xff|\x80|\xe2\x80"), "�|�|�");
  EXPECT_EQ(OneLine("\xc0\xbc"), "��");            // Too long a form of `<`.
  EXPECT_EQ(OneLine("\xed\xa0\x80"), "���");       // A surrogate.
  EXPECT_EQ(OneLine("\xf4\x90\x80\x80"), "����");  // Beyond Unicode.
}

TEST(OneLineTest, CutsBetweenCharacters) {
  EXPECT_EQ(OneLine("ééé", 2), "éé...");
  EXPECT_EQ(OneLine("ééé", 3), "ééé");
}

TEST(OneLineTest, KeepsTheTreeDumpsWellFormed) {
  const Entries entries = {
      {.tree = "tree", .line = {{"d", "a\nb"}}, .verdict = "wrong", .detail = "\"\xff\r\0\\"s}};
  EXPECT_THAT(DumpTrees(entries, TreeFormat::kDot),
              HasSubstr(R"([label="tree\la b\lvisits 1, wrong: \"�  \\\l")"));
  EXPECT_THAT(DumpTrees(entries, TreeFormat::kText), HasSubstr("decision: a b\n"));
}

}  // namespace
}  // namespace lora::mcts
