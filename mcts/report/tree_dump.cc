// Every node of a run's trees, for Graphviz or as JSON.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "mcts/report/plain_text.h"
#include "mcts/report/report.h"
#include "profiler/wire.h"

namespace lora::mcts {
namespace {

constexpr int kJsonVersion = 1;
constexpr size_t kDotWidth = 300;  // Graphviz fails on a line of some thousand characters.

std::string EscapeForDot(const std::string& text) {
  return absl::StrReplaceAll(OneLine(text, kDotWidth),
                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

// Moves with no branch between them share a box. Returns the box's number.
int AppendDot(const Branch& first, bool best, int& boxes, std::string& text) {
  const Branch* node = &first;
  std::string label = EscapeForDot(node->answer.label) + "\\l";
  while (node->children.size() == 1) {
    node = &node->children[0];
    absl::StrAppend(&label, EscapeForDot(node->answer.label), "\\l");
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
  nlohmann::json json = {{"move", node.answer.label},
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
  if (format == TreeFormat::kText) return TreesAsText(findings);
  std::vector<Branch> trees;
  for (const TreeFindings& tree : findings.trees) trees.push_back(tree.Root());
  return format == TreeFormat::kDot ? AsDot(trees, entries[0]) : AsJson(trees, entries[0]);
}

}  // namespace lora::mcts
