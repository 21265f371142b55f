#include "mcts/report/own_run.h"

#include <map>
#include <set>
#include <string>
#include <utility>

#include "ir/status.h"

namespace lora::mcts {
namespace {

// A reward survives the journal bit for bit, so with its tree it tells a trial from other runs'.
using Trials = std::set<std::pair<std::string, double>>;

// The run that holds most of `own`, and how many.
std::pair<std::string, size_t> BestMatch(const std::vector<JournalEntry>& entries,
                                         const Trials& own) {
  std::map<std::string, Trials> held;
  std::pair<std::string, size_t> best;
  for (const JournalEntry& entry : entries) {
    if (entry.is_final || !own.contains({entry.tree, entry.reward})) continue;
    Trials& trials = held[entry.run];
    trials.emplace(entry.tree, entry.reward);
    if (trials.size() >= best.second) best = {entry.run, trials.size()};
  }
  return best;
}

}  // namespace

absl::StatusOr<std::vector<JournalEntry>> ReadOwnRun(const std::filesystem::path& work_dir,
                                                     const std::vector<Standings>& trees) {
  Trials own;
  for (const Standings& tree : trees) {
    for (const double reward : tree.rewards) own.emplace(tree.Name(), reward);
  }
  if (own.empty()) return std::vector<JournalEntry>();
  // It is nearly always the last run, which is read without parsing the others.
  if (auto last = ReadLastRun(work_dir); last.ok() && BestMatch(*last, own).second == own.size()) {
    return last;
  }
  LORA_ASSIGN_OR_RETURN(std::vector<JournalEntry> entries, ReadJournal(work_dir));
  const std::string run = BestMatch(entries, own).first;
  if (run.empty()) return Refusal("the journal in ", work_dir.string(), " lacks this run's trials");
  std::erase_if(entries, [&](const JournalEntry& entry) {
    return entry.run != run || entry.verdict == kEndedVerdict;
  });
  return entries;
}

}  // namespace lora::mcts
