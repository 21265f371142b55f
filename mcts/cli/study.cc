#include "mcts/cli/study.h"

#include <deque>
#include <iostream>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "mcts/evaluate/trial_runner.h"
#include "mcts/store/journal.h"
#include "mcts/study/ordered_search.h"
#include "mcts/tuner/file_kind.h"

namespace lora::mcts {
namespace {

constexpr int kStudySeeds = 5;
constexpr int kStudyTrials = 30;

constexpr std::pair<const char*, SearchOptions> kContenders[] = {
    {"MCTS", {}},
    {"greedy", {.strategy = Strategy::kGreedy}},
    {"random, by the priors", {.strategy = Strategy::kRandom}},
    {"random, uniform", {.use_priors = false, .strategy = Strategy::kRandom}}};

using Searches = std::deque<std::pair<const char*, OrderedSearch>>;

Searches Plant(const SearchSpace& space, const Ranking& tree, const Flags& flags) {
  Searches searches;
  for (auto [name, options] : kContenders) {
    for (int i = 0; i < flags.seeds.value_or(kStudySeeds); ++i) {
      options.seed = flags.search.seed + i;
      searches.emplace_back(name,
                            OrderedSearch({space.RootOf(tree), options}, {.use_counters = false},
                                          flags.trials.value_or(kStudyTrials)));
    }
  }
  return searches;
}

// Whether all of them finished in time. The runner's listener fills `results`.
absl::StatusOr<bool> Grow(Searches& searches, Results& results, TrialRunner& runner,
                          const Clock& clock, absl::Duration deadline) {
  std::vector<std::string> keys;  // By ticket.
  for (size_t landed = 0;;) {
    for (auto& [name, search] : searches) {
      for (const Proposal& trial : search.Advance(results)) {
        if (absl::c_linear_search(keys, trial.key)) continue;
        runner.Submit(std::ssize(keys), 0, trial);
        keys.push_back(trial.key);
      }
    }
    if (landed == keys.size() || clock.Elapsed() >= deadline) return landed == keys.size();
    LORA_ASSIGN_OR_RETURN(const std::optional<Evaluation> done, runner.Await(absl::Seconds(1)));
    if (!done) continue;
    ++landed;
    // The listener passes over a failed compile, so that the next study tries it again.
    results.insert({keys[done->ticket], {profiler::Verdict::kCompileError}});
  }
}

}  // namespace

absl::Status PrintStudy(const ir::Problem& problem, const Flags& flags,
                        profiler::Profiler& profiler, const Clock& clock, std::ostream& out) {
  const profiler::Platform& platform = profiler.platform();
  const SearchSpace space{problem, platform.target, flags.subspace, true, {}, flags.priors};
  LORA_ASSIGN_OR_RETURN(const auto classes,
                        SurveyClasses(problem, profiler, flags.Modes()[0], flags.sizes));
  LORA_ASSIGN_OR_RETURN(std::vector<Ranking> trees, space.TreesOf(classes[0]));
  trees = {trees.back()};  // That of split plans, if there is one.

  Results results;
  RunSettings settings;
  settings.work_dir = flags.work_dir;
  settings.problem = IdOf(problem);
  // A verdict holds only for its tolerances, which are no part of the problem's name.
  if (problem.FollowsReference()) settings.command = absl::StrCat(problem.rtol, " ", problem.atol);
  settings.rules.counters = CounterUse::kNone;
  settings.listener = [&](const JournalEntry& entry) {
    const bool is_ours = entry.gpu == platform.gpu && entry.toolchain == platform.toolchain &&
                         entry.problem == settings.problem && entry.revision == kRevision &&
                         (settings.command.empty() || entry.command == settings.command) &&
                         entry.tree == trees[0].Name() && !entry.is_final;
    if (auto result = ResultOf(entry, trees[0].size_class.workload); result && is_ours)
      results.emplace(entry.hash, *std::move(result));
  };
  const auto stored = ReadJournal(flags.work_dir);
  if (!stored.ok() && !absl::IsNotFound(stored.status())) return stored.status();
  if (stored.ok()) absl::c_for_each(*stored, settings.listener);

  TrialRunner runner(profiler, trees, clock, settings, std::cerr);
  Searches searches = Plant(space, trees[0], flags);
  LORA_ASSIGN_OR_RETURN(const bool finished, Grow(searches, results, runner, clock,
                                                  flags.budget.value_or(absl::InfiniteDuration())));
  nlohmann::ordered_json study = {
      {"version", 1},         {"gpu", platform.gpu},        {"tree", trees[0].Name()},
      {"finished", finished}, {"programs", results.size()}, {"best", BestSpeedup(results)}};
  for (const auto& [name, search] : searches) study["curves"][name].push_back(search.curve());
  out << study.dump() << "\n";
  return absl::OkStatus();
}

}  // namespace lora::mcts
