#include "mcts/report/attempts.h"

#include <map>
#include <utility>

namespace lora::mcts {

bool Attempt::IsTrial() const {
  return entry->verdict != kDeadEndVerdict && entry->verdict != kMergedVerdict;
}

const JournalEntry* TreeRecord::TrialOf(const std::string& hash) const {
  const JournalEntry* last = nullptr;
  for (const Attempt& attempt : attempts) {
    if (attempt.entry->hash == hash && attempt.IsTrial()) last = attempt.entry;
  }
  return last;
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
    if (tree.attempts.empty()) continue;
    tree.name = name;
    for (Attempt& attempt : tree.attempts) {
      if (attempt.entry->verdict != kMergedVerdict) continue;
      if (const JournalEntry* twin = tree.TrialOf(attempt.entry->hash)) attempt.outcome = twin;
    }
    trees.push_back(std::move(tree));
  }
  return trees;
}

bool IsMove(const Answer& answer) { return answer.label != "no " + answer.decision; }

}  // namespace lora::mcts
