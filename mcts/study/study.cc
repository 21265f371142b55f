#include "mcts/study/study.h"

#include <nlohmann/json.hpp>

#include "absl/algorithm/container.h"
#include "ir/status.h"
#include "mcts/evaluate/trial_runner.h"
#include "mcts/tuner/file_kind.h"

namespace lora::mcts {
namespace {

// A run's 18 or so trials in flight are spread over its trees, and the busiest has about this many.
constexpr int kInFlight = 4;
constexpr int kMostSkipped = 2000;
constexpr int kStudyTrials = 30;

constexpr std::pair<const char*, SearchOptions> kContenders[] = {
    {"MCTS", {}},
    {"greedy", {.strategy = Strategy::kGreedy}},
    {"random, by the priors", {.strategy = Strategy::kRandom}},
    {"random, uniform", {.use_priors = false, .strategy = Strategy::kRandom}}};

using Searches = std::deque<std::pair<const char*, OrderedSearch>>;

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

std::vector<Proposal> OrderedSearch::Advance(const Results& known) {
  std::vector<Proposal> wanted;
  while (true) {
    const auto room = std::min<int>(kInFlight, trials_ - std::ssize(curve_));
    if (std::ssize(flights_) < room && !tree_.exhausted() && skipped_in_a_row_ < kMostSkipped) {
      Proposal proposal = tree_.Propose();
      ++skipped_in_a_row_;
      if (proposal.kind != Proposal::Kind::kTrial) continue;
      skipped_in_a_row_ = 0;
      flights_.emplace_back(proposal.leaf, proposal.key);
      if (!known.contains(proposal.key)) wanted.push_back(std::move(proposal));
      continue;
    }
    const auto result = flights_.empty() ? known.end() : known.find(flights_.front().second);
    if (result == known.end()) return wanted;
    tree_.Report(flights_.front().first, rules_.Assess(result->second));
    flights_.pop_front();
    curve_.push_back(std::max(Reward(result->second), curve_.empty() ? 0 : curve_.back()));
  }
}

double BestSpeedup(const Results& results) {
  double best = 0;
  for (const auto& [key, result] : results) best = std::max(best, Reward(result));
  return best;
}

absl::Status PrintStudy(const ir::Problem& problem, const TuningOptions& options, int seeds,
                        profiler::Profiler& profiler, const Clock& clock, std::ostream& out) {
  const SearchSpace space{
      {.priors = options.priors, .no_library = true}, problem, profiler.platform().target};
  LORA_ASSIGN_OR_RETURN(
      const auto classes,
      SurveyClasses(problem, profiler, {options.modes[0], options.QuotedSizes(problem)}));
  LORA_ASSIGN_OR_RETURN(std::vector<Ranking> trees, space.TreesOf(classes[0]));
  trees = {trees.back()};  // That of split plans, if there is one.

  JournalEntry run = OpenRun(profiler.platform(), problem, options.search.seed);
  // A verdict holds only for its tolerances, which are no part of the problem's name.
  if (problem.FollowsReference()) run.command = absl::StrCat(problem.rtol, " ", problem.atol);
  Results results;
  const auto hear = [&](const JournalEntry& entry) {
    const bool is_ours = entry.gpu == run.gpu && entry.toolchain == run.toolchain &&
                         entry.problem == run.problem && entry.revision == kRevision &&
                         (run.command.empty() || entry.command == run.command) &&
                         entry.tree == trees[0].Name();
    if (is_ours && IsReusable(entry, classes[0].workload))
      results.emplace(entry.hash, *ResultOf(entry));
  };
  const auto stored = ReadJournal(options.work_dir);
  if (!stored.ok() && !absl::IsNotFound(stored.status())) return stored.status();
  if (stored.ok()) absl::c_for_each(*stored, hear);

  const TrialRules rules{.counters = CounterUse::kNone};
  Searches searches;
  for (auto [name, search] : kContenders) {
    for (int i = 0; i < seeds; ++i) {
      search.seed = options.search.seed + i;
      searches.emplace_back(name, OrderedSearch({space.RootOf(trees[0]), search}, rules,
                                                options.trials.value_or(kStudyTrials)));
    }
  }
  TrialRunner runner(profiler, trees, clock, {options.work_dir, run, rules, false, hear},
                     std::cerr);
  LORA_ASSIGN_OR_RETURN(const bool finished,
                        Grow(searches, results, runner, clock, options.budget));
  nlohmann::ordered_json study = {{"version", 1},
                                  {"gpu", run.gpu},
                                  {"tree", trees[0].Name()},
                                  {"finished", finished},
                                  {"programs", results.size()},
                                  {"best", BestSpeedup(results)}};
  for (const auto& [name, search] : searches) study["curves"][name].push_back(search.curve());
  out << study.dump() << "\n";
  return absl::OkStatus();
}

}  // namespace lora::mcts
