// --replay.

#include <nlohmann/json.hpp>

#include "ir/status.h"
#include "mcts/evaluate/trial_runner.h"
#include "mcts/evaluate/warm_start.h"
#include "mcts/report/tree_record.h"
#include "mcts/study/study.h"

namespace lora::mcts {
namespace {

// A state of a recorded tree.
struct Position final : State {
  explicit Position(const Branch& here) : here(here) {}

  Decision Next() const override {
    Decision decision;
    for (const Branch& child : here.children) {
      const auto labels = transforms::ParseLabels(child.answer.label);  // A journal may hold any.
      decision.name = child.answer.decision;
      decision.choices.push_back({child.answer.label, child.prior,
                                  std::make_unique<Position>(child),
                                  labels.ok() ? Amount(labels->front()) : 0});
    }
    std::ranges::sort(decision.choices, {}, &Choice::label);  // Their speeds must not break ties.
    return decision;
  }

  absl::StatusOr<std::string> Finish() override {
    if (here.leaf->hash.empty()) return Refusal("a dead end");
    return here.leaf->hash;
  }

  const Branch& here;
};

// A decision's priors sum to 1, so a choice that no path took leaves a gap. Empty if there is none.
std::string GapIn(const Branch& branch, const Results& results) {
  if (branch.children.empty()) {
    const std::string& hash = branch.leaf->hash;
    return hash.empty() || results.contains(hash) ? "" : "the result of program " + hash;
  }
  double total = 0;
  for (const Branch& child : branch.children) {
    if (std::string gap = GapIn(child, results); !gap.empty()) return gap;
    total += child.prior;
  }
  if (total >= 1 - 1e-9) return "";
  return absl::StrCat("a choice of ", branch.children[0].answer.decision, " after `",
                      branch.answer.label, "`");
}

}  // namespace

absl::Status PrintReplay(const std::filesystem::path& journal, const TuningOptions& options,
                         int seeds, std::ostream& out) {
  const auto refuse = [&](const auto&... cause) {
    return Refusal(journal.string(), ": ", cause...);
  };
  LORA_ASSIGN_OR_RETURN(Entries entries, ReadJournal(journal));
  std::erase_if(entries, [](const JournalEntry& entry) { return entry.is_final; });
  if (entries.empty()) return Invalid(journal.string(), " holds no trial");
  const JournalEntry last = entries.back();
  std::erase_if(entries, [&](const JournalEntry& entry) { return entry.run != last.run; });
  Results results;
  for (const JournalEntry& entry : entries) {
    if (entry.priors.size() != entry.line.size()) return refuse("the run had no --subspace");
    if (entry.tree != last.tree)
      return refuse("the run has the trees ", entry.tree, " and ", last.tree,
                    ", and a replay takes one");
    if (const auto result = ResultOf(entry)) results[entry.hash] = *result;
  }
  if (BestSpeedup(results) == 0) return refuse("no trial of the run passed");
  const Branch root = SortIntoTrees(entries)[0].Root();
  if (const std::string gap = GapIn(root, results); !gap.empty()) {
    return refuse("the journal lacks ", gap,
                  "; measure it in full with --subspace, which a rerun resumes");
  }

  LORA_ASSIGN_OR_RETURN(const Entries earlier, ReadTrials(options.warm_start, std::cerr));
  const Experience experience = ExperienceFor(earlier, last);
  nlohmann::json replay = {{"version", 1},
                           {"gpu", last.gpu},
                           {"tree", last.tree},
                           {"programs", results.size()},
                           {"best", BestSpeedup(results)}};
  for (SearchOptions search = options.search; seeds-- > 0; ++search.seed) {
    Tree tree(std::make_unique<Position>(root), search);
    tree.WarmStart(experience);
    OrderedSearch ordered(std::move(tree), options.rules, options.trials.value_or(results.size()));
    ordered.Advance(results);
    replay["curves"].push_back(ordered.curve());
  }
  out << replay.dump() << "\n";
  return absl::OkStatus();
}

}  // namespace lora::mcts
