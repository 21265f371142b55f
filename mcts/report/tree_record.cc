#include "mcts/report/tree_record.h"

#include <algorithm>
#include <tuple>

#include "mcts/search/statistics.h"

namespace lora::mcts {
namespace {

std::tuple<double, bool, int> Standing(const Branch& branch) {
  return {branch.outcome->reward, branch.outcome->WasRun(), branch.visits};
}

void Visit(Branch& branch, const JournalEntry* outcome) {
  const Branch rival{.visits = ++branch.visits, .outcome = outcome};
  if (branch.outcome == nullptr || Standing(rival) > Standing(branch)) branch.outcome = outcome;
}

void Sort(Branch& branch) {
  std::ranges::stable_sort(branch.children, std::greater(), Standing);
  for (Branch& child : branch.children) Sort(child);
}

}  // namespace

double Branch::MeanMs() const { return GeometricMean(outcome->timings, &profiler::Timing::ms); }

const JournalEntry* TreeRecord::TrialOf(const std::string& hash) const {
  const JournalEntry* last = nullptr;
  for (const Attempt& attempt : attempts) {
    if (attempt.entry->hash == hash && attempt.entry->WasRun()) last = attempt.entry;
  }
  return last;
}

Branch TreeRecord::Root() const {
  Branch root{.answer = {.label = first().tree}};
  for (const auto& [entry, outcome, seconds] : attempts) {
    Branch* branch = &root;
    Visit(root, outcome);
    for (size_t depth = 0; depth < entry->line.size(); ++depth) {
      std::vector<Branch>& children = branch->children;
      const Answer& answer = entry->line[depth];
      const auto known = std::ranges::find(children, answer.label, &Branch::move);
      branch = known != children.end() ? &*known : &children.emplace_back(Branch{answer});
      if (depth < entry->priors.size()) branch->prior = entry->priors[depth];
      Visit(*branch, outcome);
    }
    branch->leaf = entry;
  }
  Sort(root);
  return root;
}

std::vector<TreeRecord> SortIntoTrees(const Entries& entries) {
  std::map<std::string, TreeRecord> by_name;
  double earlier_sittings = 0;
  double latest = 0;
  for (const JournalEntry& entry : entries) {
    if (entry.elapsed_s < latest) earlier_sittings += latest;
    latest = entry.elapsed_s;
    TreeRecord& tree = by_name[entry.tree];
    if (entry.is_final) {
      tree.retimings.push_back(&entry);
    } else {
      tree.attempts.push_back({&entry, &entry, earlier_sittings + latest});
    }
  }

  std::vector<TreeRecord> trees;
  for (auto& [name, tree] : by_name) {
    for (Attempt& attempt : tree.attempts) {
      if (attempt.entry->verdict != kMergedVerdict) continue;
      if (const JournalEntry* twin = tree.TrialOf(attempt.entry->hash)) attempt.outcome = twin;
    }
    if (!tree.attempts.empty()) trees.push_back(std::move(tree));
  }
  return trees;
}

}  // namespace lora::mcts
