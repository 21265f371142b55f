#include "mcts/evaluate/warm_start.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "absl/strings/strip.h"
#include "ir/status.h"

namespace lora::mcts {
namespace {

constexpr size_t kMostExamples = 3000;  // The latest. More would only slow the start.

bool IsTrial(const JournalEntry& entry) {
  return !entry.is_final && profiler::ParseVerdict(entry.verdict);
}

// What a tree's name adds to its class's, such as "_split".
absl::string_view KindOf(const std::string& tree, const std::string& size_class) {
  return absl::StripPrefix(tree, size_class);
}

}  // namespace

absl::StatusOr<Entries> ReadTrials(const std::vector<std::filesystem::path>& paths,
                                   std::ostream& log) {
  Entries trials;
  for (const std::filesystem::path& path : paths) {
    LORA_ASSIGN_OR_RETURN(Entries entries, ReadJournal(path, log));
    const size_t before = trials.size();
    for (JournalEntry& entry : entries) {
      if (IsTrial(entry)) trials.push_back(std::move(entry));
    }
    if (trials.size() == before) return Invalid(path.string(), " holds no trial to start from");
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

ValueModel ModelFor(const Entries& trials, const std::string& tree, const std::string& size_class,
                    const std::string& mode) {
  std::vector<const JournalEntry*> alike;
  for (auto trial = trials.rbegin(); trial != trials.rend(); ++trial) {
    if (trial->mode == mode && KindOf(trial->tree, trial->size_class) == KindOf(tree, size_class)) {
      alike.push_back(&*trial);
    }
  }
  alike.resize(std::min(alike.size(), kMostExamples));

  std::map<std::pair<std::string, std::string>, double> bests;  // By run and tree.
  for (const JournalEntry* trial : alike) {
    double& best = bests[{trial->run, trial->tree}];
    best = std::max(best, trial->reward);
  }
  std::vector<Example> examples;
  for (const JournalEntry* trial : alike) {
    const double best = bests[{trial->run, trial->tree}];
    if (best > 0) examples.push_back({trial->line, trial->reward / best});
  }
  return FitValueModel(examples);
}

}  // namespace lora::mcts
