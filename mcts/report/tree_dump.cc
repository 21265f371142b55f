// --dump-tree.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "mcts/report/plain_text.h"
#include "mcts/report/report.h"
#include "profiler/wire.h"

namespace lora::mcts {
namespace {

constexpr int kJsonVersion = 1;
constexpr size_t kDotWidth = 300;  // Graphviz fails on a line of some thousand characters.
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
  std::vector<std::string> lines = Wrapped(mark, branch.move(), kMoveColumns);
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
  return *std::ranges::find(branch.children, answer.label, &Branch::move);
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

// For 160 columns: the first tree of each mode along its winner's path, and the others in brief.
std::string AsText(const Findings& findings) {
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

std::string EscapeForDot(const std::string& text) {
  return absl::StrReplaceAll(OneLine(text, kDotWidth),
                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

// Moves with no branch between them share a box. Returns the box's number.
int AppendDot(const Branch& first, bool best, int& boxes, std::string& text) {
  const Branch* node = &first;
  std::string label = EscapeForDot(node->move()) + "\\l";
  while (node->children.size() == 1) {
    node = &node->children[0];
    absl::StrAppend(&label, EscapeForDot(node->move()), "\\l");
  }
  const std::string outcome =
      node->passed() ? absl::StrFormat("value %.3f, %.3f ms", node->outcome->reward, node->MeanMs())
                     : EscapeForDot(node->outcome->Cause());
  const char* style = best ? ", color=blue, penwidth=3" : node->passed() ? "" : ", color=red";
  const int box = boxes++;
  absl::StrAppendFormat(&text, "  n%d [label=\"%svisits %d, %s\\l\"%s];\n", box, label,
                        node->visits, outcome, style);
  for (const Branch& child : node->children) {
    const int below = AppendDot(child, best && &child == &node->children[0], boxes, text);
    absl::StrAppendFormat(&text, "  n%d -> n%d;\n", box, below);
  }
  return box;
}

std::string AsDot(const std::vector<Branch>& trees, const JournalEntry& run) {
  std::string text = absl::StrFormat(
      "digraph search {\n  label=\"%s\";\n  rankdir=LR;\n  node [shape=box];\n",
      run.gpu.empty() ? "not measured: a model's estimates" : EscapeForDot(run.gpu));
  int boxes = 0;
  for (const Branch& tree : trees) AppendDot(tree, tree.passed(), boxes, text);
  return text + "}\n";
}

nlohmann::json JsonOf(const Branch& node, bool best) {
  nlohmann::json json = {{"move", node.move()},
                         {"visits", node.visits},
                         {"value", node.outcome->reward},
                         {"best", best}};
  if (node.passed()) {
    json["ms"] = node.MeanMs();
  } else {
    json["failure"] = node.outcome->Cause();
  }
  if (node.leaf != nullptr) {
    json["trace"] = node.leaf->trace;
    json["verdict"] = node.leaf->verdict;
  }
  nlohmann::json& children = json["children"] = nlohmann::json::array();
  for (const Branch& child : node.children) {
    children.push_back(JsonOf(child, best && children.empty()));
  }
  return json;
}

std::string AsJson(const std::vector<Branch>& trees, const JournalEntry& run) {
  nlohmann::json json = {{"version", kJsonVersion}, {"run", run.run},
                         {"seed", run.seed},        {"measured", !run.gpu.empty()},
                         {"gpu", run.gpu},          {"trees", nlohmann::json::array()}};
  for (const Branch& tree : trees) json["trees"].push_back(JsonOf(tree, tree.passed()));
  return profiler::protocol::ToLine(json) + "\n";
}

}  // namespace

std::string DumpTrees(const Entries& entries, TreeFormat format) {
  Findings findings = Examine(entries);
  std::ranges::stable_partition(findings.trees, &TreeFindings::leads);
  if (format == TreeFormat::kText) return AsText(findings);
  std::vector<Branch> trees;
  trees.reserve(findings.trees.size());
  for (const TreeFindings& tree : findings.trees) trees.push_back(tree.Root());
  return format == TreeFormat::kDot ? AsDot(trees, entries[0]) : AsJson(trees, entries[0]);
}

}  // namespace lora::mcts
