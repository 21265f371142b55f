#include "mcts/learned/examples.h"

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "ir/status.h"
#include "mcts/evaluate/warm_start.h"
#include "mcts/learned/features.h"
#include "mcts/learned/priors.h"
#include "mcts/store/merit.h"
#include "mcts/tuner/file_kind.h"

namespace lora::mcts {
namespace {

using Json = nlohmann::json;

// Searches that share a GPU only ever slow each other, so the best timing is the truest.
double BestSpeedupOf(const JournalEntry& trial) {
  double best = 0;
  for (const profiler::Timing& timing : trial.timings)
    best = std::max(best, trial.timings[0].reference_ms / timing.ms);
  return trial.reward > 0 ? best : 0;
}

// Nothing if the passes no longer offer the line.
std::optional<Json> DecisionsOf(const ir::Problem& problem, const ScheduleState& root,
                                const Path& line) {
  Json decisions = Json::array();
  transforms::Schedule schedule = root.schedule();
  for (const Answer& answer : line) {
    std::vector<transforms::Choice> choices = root.Offered(schedule).choices;
    const auto taken = std::ranges::find(
        choices, answer.label, [](const transforms::Choice& each) { return ToString(each.label); });
    if (taken == choices.end()) return std::nullopt;
    if (choices.size() > 1) {
      Json& decision = decisions.emplace_back(Json{{"taken", taken - choices.begin()}});
      for (const transforms::Choice& choice : choices) {
        const auto [words, numbers] = FeaturesOf(problem, root.options(), choice);
        decision["choices"].push_back({{"label", ToString(choice.label)},
                                       {"prior", choice.prior},
                                       {"words", words},
                                       {"numbers", numbers}});
      }
    }
    schedule = std::move(taken->next);
  }
  return decisions;
}

}  // namespace

absl::Status PrintExamples(const ir::Problem& problem, const std::filesystem::path& journal,
                           std::ostream& out) {
  if (!LearnedPriors::Covers(problem)) {
    return Invalid(
        "priors are learnt for programs of one GEMM, under `accept error` with a free order");
  }
  LORA_ASSIGN_OR_RETURN(Entries trials, ReadTrials({journal}, std::cerr));
  const std::string id = IdOf(problem);
  std::erase_if(trials, [&](const JournalEntry& trial) { return trial.problem != id; });
  if (trials.empty()) return Invalid(journal.string(), " holds no trial of this problem");

  std::set<std::tuple<std::string, std::string, std::vector<int64_t>>> searches;
  for (const JournalEntry& trial : trials) {
    std::set<int64_t> sizes;
    for (const profiler::Timing& timing : trial.timings) sizes.insert(timing.d);
    if (trial.reward > 0) searches.insert({trial.arch, trial.mode, {sizes.begin(), sizes.end()}});
  }
  if (searches.empty()) return absl::OkStatus();  // With no trial that passed, it teaches nothing.
  if (searches.size() > 1)
    return Invalid(journal.string(), " holds searches that differ in their GPU, mode or sizes");
  const auto& [arch, mode, sizes] = *searches.begin();
  const bool tf32 = mode == ToString(profiler::MathMode::kTf32);

  LORA_ASSIGN_OR_RETURN(const ir::Target target, ir::FindTarget(arch));
  const SearchSpace space{{.no_library = true}, problem, target};
  Survey survey;
  for (const int64_t d : sizes) {
    LORA_ASSIGN_OR_RETURN(survey[d], problem.FreeCase(problem.SizesAt(d), tf32));
  }
  const SizeClass size_class = ClassOfEverySize(
      problem, tf32 ? profiler::MathMode::kTf32 : profiler::MathMode::kFp32, survey, sizes)[0];
  LORA_ASSIGN_OR_RETURN(const std::vector<Ranking> trees, TreesOf(space, size_class));
  const std::unique_ptr<ScheduleState> root = space.RootOf(trees[0]);
  for (const JournalEntry& trial : trials) {
    if (trial.tree != trees[0].Name() || trial.arch != target.Name()) continue;
    if (const std::optional<Json> decisions = DecisionsOf(problem, *root, trial.line)) {
      out << Json{{"arch", trial.arch},
                  {"precision", PrecisionOf(size_class.cases[0])},
                  {"sizes", SizesOf(problem, size_class.cases[0])},
                  {"reward", BestSpeedupOf(trial)},
                  {"decisions", *decisions}}
          << "\n";
    }
  }
  return absl::OkStatus();
}

}  // namespace lora::mcts
