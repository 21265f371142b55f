#include "mcts/report/tree_dump.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "mcts/report/branch.h"
#include "mcts/report/findings.h"
#include "mcts/report/plain_text.h"
#include "mcts/report/tree_text.h"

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
  std::string label = EscapeForDot(node->move) + "\\l";
  while (node->children.size() == 1) {
    node = &node->children[0];
    absl::StrAppend(&label, EscapeForDot(node->move), "\\l");
  }
  const std::string outcome =
      node->passed() ? absl::StrFormat("value %.3f, %.3f ms", node->value(), node->MeanMs())
                     : EscapeForDot(node->Cause());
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
  nlohmann::json json = {
      {"move", node.move}, {"visits", node.visits}, {"value", node.value()}, {"best", best}};
  if (node.passed()) {
    json["ms"] = node.MeanMs();
  } else {
    json["failure"] = node.Cause();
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
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string DumpTrees(const Entries& entries, TreeFormat format) {
  const Findings findings = Examine(entries);
  if (format == TreeFormat::kText) return TreesAsText(findings);
  std::vector<Branch> trees;
  for (const TreeFindings* tree : findings.LeadersFirst()) trees.push_back(RootOf(tree->record));
  return format == TreeFormat::kDot ? AsDot(trees, entries[0]) : AsJson(trees, entries[0]);
}

}  // namespace lora::mcts
