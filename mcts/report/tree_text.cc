// A run's trees for a terminal: the winners' paths, and the chief branches off them.

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "mcts/report/plain_text.h"
#include "mcts/report/report.h"

namespace lora::mcts {
namespace {

constexpr int kColumns = 160;
constexpr int kMoveColumns = 78;
constexpr int kCauseColumns = 66;
constexpr int kEllipsis = 3;

constexpr char kLegend[] = R"(
  *       a choice on the path to the tree's winner
  or      another choice there: the best one, and one that only failed
  ...     decisions at which no other choice was tried, folded. --dump-tree=dot and --dump-tree=json hold every node
  no X    the search declined the move X. --list-passes says what each pass does
  visits  how many finished schedules lie below the choice
  value   the best speedup over PyTorch among them, in the search. The winner is the best when the finalists are timed again

tree, and its choices                                                          visits   value time, or cause of failure
)";

// Lines that start with `mark`, and then with as many spaces.
std::vector<std::string> Wrapped(const std::string& mark, const std::string& text, size_t columns) {
  std::vector<std::string> lines = {mark};
  for (const absl::string_view whole : absl::StrSplit(OneLine(text), ' ', absl::SkipEmpty())) {
    const std::string word = OneLine(std::string(whole), columns - mark.size() - kEllipsis);
    if (lines.back().size() > mark.size()) {
      if (lines.back().size() + 1 + word.size() > columns) {
        lines.emplace_back(mark.size(), ' ');
      } else {
        lines.back() += ' ';
      }
    }
    lines.back() += word;
  }
  return lines;
}

std::string Paragraph(const std::string& mark, const std::string& text) {
  return text.empty() ? "" : absl::StrJoin(Wrapped(mark, text, kColumns), "\n") + "\n";
}

std::string Row(const std::string& mark, const Branch& branch) {
  std::vector<std::string> lines = Wrapped(mark, branch.answer.label, kMoveColumns);
  lines[0] = absl::StrFormat("%-*s %6d ", kMoveColumns, lines[0], branch.visits);
  lines[0] += branch.passed()
                  ? absl::StrFormat("%7.3f %8.3f ms", branch.outcome->reward, branch.MeanMs())
                  : "      - " + OneLine(branch.outcome->Cause(), kCauseColumns - kEllipsis);
  return absl::StrJoin(lines, "\n") + "\n";
}

std::string Rivals(const Branch& parent, const Branch& taken) {
  std::vector<const Branch*> others;
  for (const Branch& child : parent.children) {
    if (&child != &taken) others.push_back(&child);
  }
  const auto failed = std::find_if(others.begin() + 1, others.end(),
                                   [](const Branch* other) { return !other->passed(); });
  const std::string failure = failed == others.end() ? "" : Row("    or ", **failed);
  const bool hides_some = others.size() > (failure.empty() ? 1 : 2);
  return Row(hides_some ? absl::StrCat("    or, best of ", others.size(), ": ") : "    or ",
             *others[0]) +
         failure;
}

std::string Folded(const Path& path) {
  if (path.empty()) return "";
  std::vector<std::string> moves;
  for (const Answer& answer : path) {
    if (IsMove(answer)) moves.push_back(answer.label);
  }
  const std::string line =
      absl::StrCat("  ... ", path.size(), path.size() == 1 ? " decision: " : " decisions: ",
                   moves.empty() ? "no move" : absl::StrJoin(moves, "; "));
  return OneLine(line, kColumns - kEllipsis) + "\n";
}

const Branch& ChildFor(const Branch& branch, const Answer& answer) {
  return *std::ranges::find(branch.children, answer, &Branch::answer);
}

std::string InFull(const Branch& root, const Path& path) {
  std::string text;
  Path unrivalled;
  const Branch* branch = &root;
  for (const Answer& answer : path) {
    const Branch& taken = ChildFor(*branch, answer);
    if (branch->children.size() == 1) {
      unrivalled.push_back(answer);
    } else {
      absl::StrAppend(&text, Folded(unrivalled), Row(root.passed() ? "* " : "  ", taken),
                      Rivals(*branch, taken));
      unrivalled.clear();
    }
    branch = &taken;
  }
  return text + Folded(unrivalled);
}

// The first branch off the path in which every trial failed.
std::string FirstFailure(const Branch& root, const Path& path) {
  const Branch* branch = &root;
  for (const Answer& answer : path) {
    for (const Branch& child : branch->children) {
      if (!child.passed() && child.outcome->WasRun()) return Row("    failed: ", child);
    }
    branch = &ChildFor(*branch, answer);
  }
  return "";
}

}  // namespace

std::string TreesAsText(const Findings& findings) {
  if (findings.run == nullptr) return findings.Provenance() + "\n";
  const JournalEntry& run = *findings.run;
  std::string text = Paragraph("", absl::StrCat("Run ", run.run, ", seed ", run.seed, ". ",
                                                findings.Provenance())) +
                     kLegend;
  std::set<std::string> modes_shown;
  for (const TreeFindings& tree : findings.trees) {
    const Branch root = tree.Root();
    const JournalEntry& chosen = tree.winner ? *tree.winner->trial : *root.outcome;
    absl::StrAppend(&text, "\n", Row("", root),
                    Paragraph("  ", tree.winner ? DescribePlan(chosen) : ""));
    if (modes_shown.insert(chosen.mode).second) {
      text += InFull(root, chosen.line);
    } else if (root.passed()) {
      text += FirstFailure(root, chosen.line);
    }
  }
  return text;
}

}  // namespace lora::mcts
