#include "mcts/evaluate/warm_start.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "absl/strings/strip.h"
#include "ir/status.h"

namespace lora::mcts {
namespace {

constexpr size_t kMostExamples = 3000;  // The latest. More would only slow the start.

bool IsTrial(const JournalEntry& entry) {
  return !entry.is_final && profiler::ParseVerdict(entry.verdict);
}

}  // namespace

absl::StatusOr<Entries> ReadTrials(const std::vector<std::filesystem::path>& paths,
                                   std::ostream& log) {
  Entries trials;
  for (const std::filesystem::path& path : paths) {
    LORA_ASSIGN_OR_RETURN(const Entries entries, ReadJournal(path, log));
    if (std::ranges::none_of(entries, IsTrial))
      return Invalid(path.string(), " holds no trial to start from");
    std::ranges::copy_if(entries, std::back_inserter(trials), IsTrial);
  }
  return trials;
}

Entries ReadOwnTrials(const std::filesystem::path& work_dir, const std::string& problem) {
  std::ostringstream unheard;  // Resuming reads the same lines, and reports on them.
  Entries trials = ReadJournal(work_dir, unheard, kMostExamples).value_or(Entries());
  // A run that was cut short is resumed instead.
  std::set<std::string> ended;
  for (const JournalEntry& entry : trials) {
    if (entry.verdict == kEndedVerdict) ended.insert(entry.run);
  }
  std::erase_if(trials, [&](const JournalEntry& entry) {
    return !IsTrial(entry) || entry.gpu.empty() || entry.problem != problem ||
           !ended.contains(entry.run);
  });
  return trials;
}

Experience ExperienceFor(const Entries& trials, const JournalEntry& tree) {
  // What a tree's name adds to its class's, such as "_split".
  const auto kind_of = [](auto& entry) { return absl::StripPrefix(entry.tree, entry.size_class); };
  std::vector<const JournalEntry*> alike;
  std::map<std::string, double> bests;  // By run and tree.
  for (auto trial = trials.rbegin(); trial != trials.rend() && alike.size() < kMostExamples;
       ++trial) {
    if (trial->mode != tree.mode || kind_of(*trial) != kind_of(tree)) continue;
    alike.push_back(&*trial);
    double& best = bests[trial->run + trial->tree];
    best = std::max(best, trial->reward);
  }
  std::vector<Example> examples;
  for (const JournalEntry* trial : alike) {
    if (const double best = bests[trial->run + trial->tree]; best > 0)
      examples.push_back({trial->line, trial->reward / best});
  }
  return Distil(examples);
}

}  // namespace lora::mcts
