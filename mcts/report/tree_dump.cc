#include "mcts/report/tree_dump.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "mcts/report/plain_text.h"

namespace lora::mcts {
namespace {

constexpr int kJsonVersion = 1;
constexpr size_t kCauseWidthInTree = 70;
constexpr size_t kDotWidth = 300;  // Graphviz fails on a line of some thousand characters.

struct Node {
  std::string move;  // At a root, the tree's name.
  int visits = 0;
  // The best trial below; if none passed, the most telling failure.
  const JournalEntry* outcome = nullptr;
  const JournalEntry* leaf = nullptr;  // The entry whose path ends here.
  std::vector<Node> children;          // Best first.

  double value() const { return outcome->reward; }
  bool passed() const { return value() > 0; }
};

bool IsTrial(const JournalEntry& entry) {
  return entry.verdict != kDeadEndVerdict && entry.verdict != kMergedVerdict;
}

std::pair<double, bool> Merit(const JournalEntry& entry) { return {entry.reward, IsTrial(entry)}; }

Node& Visit(std::vector<Node>& nodes, const std::string& move, const JournalEntry& outcome) {
  auto node = absl::c_find_if(nodes, [&](const Node& other) { return other.move == move; });
  if (node == nodes.end()) node = nodes.insert(node, {.move = move, .outcome = &outcome});
  ++node->visits;
  if (Merit(outcome) > Merit(*node->outcome)) node->outcome = &outcome;
  return *node;
}

void Sort(Node& node) {
  absl::c_stable_sort(node.children, [](const Node& a, const Node& b) {
    return std::pair(Merit(*a.outcome), a.visits) > std::pair(Merit(*b.outcome), b.visits);
  });
  for (Node& child : node.children) Sort(child);
}

// The most visited tree comes first.
std::vector<Node> BuildTrees(const std::vector<JournalEntry>& entries) {
  std::map<std::pair<std::string, std::string>, const JournalEntry*> trials;
  for (const JournalEntry& entry : entries) {
    if (!entry.is_final && IsTrial(entry)) trials[{entry.tree, entry.hash}] = &entry;
  }
  std::vector<Node> trees;
  for (const JournalEntry& entry : entries) {
    if (entry.is_final) continue;
    const auto twin = trials.find({entry.tree, entry.hash});
    const bool shares_trial = entry.verdict == kMergedVerdict && twin != trials.end();
    const JournalEntry& outcome = shares_trial ? *twin->second : entry;
    Node* node = &Visit(trees, entry.tree, outcome);
    for (const Answer& answer : entry.line) node = &Visit(node->children, answer.label, outcome);
    node->leaf = &entry;
  }
  for (Node& tree : trees) Sort(tree);
  absl::c_stable_sort(trees, [](const Node& a, const Node& b) { return a.visits > b.visits; });
  return trees;
}

double MeanMs(const JournalEntry& entry) {
  double logarithms = 0;
  for (const profiler::Timing& timing : entry.timings) logarithms += std::log(timing.ms);
  return std::exp(logarithms / entry.timings.size());
}

std::string Cause(const JournalEntry& entry) {
  return entry.detail.empty() ? entry.verdict : absl::StrCat(entry.verdict, ": ", entry.detail);
}

std::string Row(const std::string& mark, const Node& node) {
  const std::string start = absl::StrFormat("%-62s %6d", mark + OneLine(node.move), node.visits);
  if (node.passed()) {
    return absl::StrFormat("%s %7.3f %8.3f ms\n", start, node.value(), MeanMs(*node.outcome));
  }
  return absl::StrFormat("%s %7s %s\n", start, "-",
                         OneLine(Cause(*node.outcome), kCauseWidthInTree));
}

// Each move of the best path, and under it the best other choice and one that only failed.
std::string BestPathInFull(const Node& tree) {
  std::string text;
  for (const Node* node = &tree; !node->children.empty(); node = &node->children[0]) {
    const std::vector<Node>& choices = node->children;
    text += Row(tree.passed() ? "* " : "  ", choices[0]);
    if (choices.size() == 1) continue;
    const auto failed =
        std::find_if(choices.begin() + 2, choices.end(), [](const Node& c) { return !c.passed(); });
    const bool shows_failure = failed != choices.end();
    const int hidden = std::ssize(choices) - (shows_failure ? 3 : 2);
    text += Row(hidden > 0 ? absl::StrCat("    best of ", choices.size() - 1, ": ") : "    or ",
                choices[1]);
    if (shows_failure) text += Row("    or ", *failed);
  }
  return text;
}

// The best trace, and the first branch off it in which every trial failed.
std::string BestPathInBrief(const Node& tree) {
  if (!tree.passed()) return "";
  const std::string trace = OneLine(tree.outcome->trace);
  std::string text = absl::StrCat("* ", trace.empty() ? "(the root program)" : trace, "\n");
  for (const Node* node = &tree; !node->children.empty(); node = &node->children[0]) {
    for (const Node& choice : node->children) {
      if (!choice.passed() && IsTrial(*choice.outcome)) return text + Row("    failed: ", choice);
    }
  }
  return text;
}

std::string AsText(const std::vector<Node>& trees, const JournalEntry& run) {
  std::string text = absl::StrFormat(
      "Run %s, seed %d, %s.\n"
      "A value is the best speedup over the reference below a move, and * marks the best path.\n"
      "--dump-tree=dot and --dump-tree=json hold every node.\n\n%-62s %6s %7s %s\n",
      OneLine(run.run), run.seed,
      OneLine(run.gpu.empty() ? "not measured: times are a model's estimates for " + run.arch
                              : "measured on " + run.gpu),
      "move", "visits", "value", "time, or cause of failure");
  std::set<std::string> modes_shown;
  for (const Node& tree : trees) {
    const bool in_full = modes_shown.insert(tree.outcome->mode).second;
    absl::StrAppend(&text, "\n", Row("", tree),
                    in_full ? BestPathInFull(tree) : BestPathInBrief(tree));
  }
  return text;
}

std::string EscapeForDot(const std::string& text) {
  return absl::StrReplaceAll(OneLine(text, kDotWidth),
                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

// Moves with no branch between them share a box. Returns the box's number.
int AppendDot(const Node& first, bool best, int& boxes, std::string& text) {
  const Node* node = &first;
  std::string label = EscapeForDot(node->move) + "\\l";
  while (node->children.size() == 1) {
    node = &node->children[0];
    absl::StrAppend(&label, EscapeForDot(node->move), "\\l");
  }
  const std::string outcome =
      node->passed() ? absl::StrFormat("value %.3f, %.3f ms", node->value(), MeanMs(*node->outcome))
                     : EscapeForDot(Cause(*node->outcome));
  const char* style = best ? ", color=blue, penwidth=3" : node->passed() ? "" : ", color=red";
  const int box = boxes++;
  absl::StrAppendFormat(&text, "  n%d [label=\"%svisits %d, %s\\l\"%s];\n", box, label,
                        node->visits, outcome, style);
  for (const Node& child : node->children) {
    const int below = AppendDot(child, best && &child == &node->children[0], boxes, text);
    absl::StrAppendFormat(&text, "  n%d -> n%d;\n", box, below);
  }
  return box;
}

std::string AsDot(const std::vector<Node>& trees, const JournalEntry& run) {
  std::string text = absl::StrFormat(
      "digraph search {\n  label=\"%s\";\n  rankdir=LR;\n  node [shape=box];\n",
      run.gpu.empty() ? "not measured: a model's estimates" : EscapeForDot(run.gpu));
  int boxes = 0;
  for (const Node& tree : trees) AppendDot(tree, tree.passed(), boxes, text);
  return text + "}\n";
}

nlohmann::json JsonOf(const Node& node, bool best) {
  nlohmann::json json = {
      {"move", node.move}, {"visits", node.visits}, {"value", node.value()}, {"best", best}};
  if (node.passed()) {
    json["ms"] = MeanMs(*node.outcome);
  } else {
    json["failure"] = Cause(*node.outcome);
  }
  if (node.leaf != nullptr) {
    json["trace"] = node.leaf->trace;
    json["verdict"] = node.leaf->verdict;
  }
  nlohmann::json& children = json["children"] = nlohmann::json::array();
  for (const Node& child : node.children) {
    children.push_back(JsonOf(child, best && children.empty()));
  }
  return json;
}

std::string AsJson(const std::vector<Node>& trees, const JournalEntry& run) {
  nlohmann::json json = {{"version", kJsonVersion}, {"run", run.run},
                         {"seed", run.seed},        {"measured", !run.gpu.empty()},
                         {"gpu", run.gpu},          {"trees", nlohmann::json::array()}};
  for (const Node& tree : trees) json["trees"].push_back(JsonOf(tree, tree.passed()));
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string DumpTrees(const std::vector<JournalEntry>& entries, TreeFormat format) {
  const std::vector<Node> trees = BuildTrees(entries);
  if (format == TreeFormat::kDot) return AsDot(trees, entries[0]);
  if (format == TreeFormat::kJson) return AsJson(trees, entries[0]);
  return AsText(trees, entries[0]);
}

}  // namespace lora::mcts
