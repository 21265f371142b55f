#include "mcts/study/study.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/algorithm/container.h"
#include "ir/status.h"
#include "mcts/evaluate/trial_runner.h"
#include "mcts/evaluate/warm_start.h"
#include "mcts/report/tree_record.h"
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

using Results = std::map<std::string, profiler::Result>;  // By the key of a program.

// It takes its results in the order of its proposals.
class OrderedSearch {
 public:
  OrderedSearch(Tree tree, const TrialRules& rules, int trials)
      : tree_(std::move(tree)), rules_(rules), trials_(trials) {}

  // Goes on until it needs a result that is not known. Gives the new trials that have none.
  std::vector<Proposal> Advance(const Results& known) {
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

  // The best speedup so far after each trial.
  const std::vector<double>& curve() const { return curve_; }

 private:
  Tree tree_;
  TrialRules rules_;
  int trials_;
  int skipped_in_a_row_ = 0;
  std::deque<std::pair<NodeId, std::string>> flights_;
  std::vector<double> curve_;
};

double BestSpeedup(const Results& results) {
  double best = 0;
  for (const auto& [key, result] : results) best = std::max(best, Reward(result));
  return best;
}

using Searches = std::deque<std::pair<const char*, OrderedSearch>>;

// Whether all of them finished in time. The runner's listener fills `results`.
absl::StatusOr<bool> Grow(Searches& searches, Results& results, TrialRunner& runner,
                          const Clock& clock, absl::Duration deadline) {
  std::set<std::string> keys;
  for (size_t landed = 0;;) {
    for (auto& [name, search] : searches) {
      for (const Proposal& trial : search.Advance(results)) {
        if (keys.insert(trial.key).second) runner.Submit(0, trial);
      }
    }
    if (landed == keys.size() || clock() >= deadline) return landed == keys.size();
    LORA_ASSIGN_OR_RETURN(const std::optional<Evaluation> done, runner.Await(absl::Seconds(1)));
    if (!done) continue;
    ++landed;
    // The listener passes over a failed compile, so that the next study tries it again.
    results.insert({done->trial.key, {profiler::Verdict::kCompileError}});
  }
}

using Amounts = std::map<std::string, double>;  // By label, so that each is parsed once.

// A state of a recorded tree.
struct Position final : State {
  Position(const Branch& here, Amounts& amounts) : here(here), amounts(amounts) {}

  Decision Next() const override {
    Decision decision;
    for (const Branch& child : here.children) {
      if (!amounts.contains(child.move())) {
        const auto labels = transforms::ParseLabels(child.move());  // A journal may hold any.
        amounts[child.move()] = labels.ok() ? Amount(labels->front()) : 0;
      }
      decision.name = child.answer.decision;
      decision.choices.push_back({child.move(), child.prior,
                                  std::make_unique<Position>(child, amounts),
                                  amounts[child.move()]});
    }
    std::ranges::sort(decision.choices, {}, &Choice::label);  // Their speeds must not break ties.
    return decision;
  }

  absl::StatusOr<std::string> Finish() override {
    if (here.leaf->hash.empty()) return Refusal("a dead end");
    return here.leaf->hash;
  }

  const Branch& here;
  Amounts& amounts;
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

absl::Status PrintStudy(const ir::Problem& problem, const TuningOptions& options, int seeds,
                        profiler::Profiler& profiler, const Clock& clock, std::ostream& out) {
  const SearchSpace space{
      {.priors = options.priors, .no_library = true}, problem, profiler.platform().target};
  LORA_ASSIGN_OR_RETURN(
      const auto classes,
      SurveyClasses(problem, profiler, {options.modes[0], options.QuotedSizes(problem)}));
  LORA_ASSIGN_OR_RETURN(std::vector<Ranking> trees, TreesOf(space, classes[0]));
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
  Amounts amounts;
  for (SearchOptions search = options.search; seeds-- > 0; ++search.seed) {
    Tree tree(std::make_unique<Position>(root, amounts), search);
    tree.WarmStart(experience);
    OrderedSearch ordered(std::move(tree), options.rules, options.trials.value_or(results.size()));
    ordered.Advance(results);
    replay["curves"].push_back(ordered.curve());
  }
  out << replay.dump() << "\n";
  return absl::OkStatus();
}

}  // namespace lora::mcts
