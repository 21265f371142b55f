// One whole search: survey the sizes, grow a tree for each class of them, retime the finalists, and
// publish the file. It publishes on the way too, so a kill leaves a good one.

#ifndef MCTS_TUNER_TUNING_RUN_H_
#define MCTS_TUNER_TUNING_RUN_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "emitter/module.h"
#include "ir/problem/problem.h"
#include "mcts/advice/chat.h"
#include "mcts/evaluate/ranking.h"
#include "mcts/evaluate/subspace.h"
#include "mcts/evaluate/trial_rules.h"
#include "mcts/learned/priors.h"
#include "mcts/search/clock.h"
#include "mcts/search/options.h"
#include "profiler/profiler.h"

namespace lora::mcts {

struct TuningOptions {
  std::optional<std::filesystem::path> out;
  std::filesystem::path work_dir;
  absl::Duration budget = absl::InfiniteDuration();  // On the clock, re-measurement included.
  std::optional<int> trials;
  SearchOptions search;
  LearnedPriors priors;
  TrialRules rules;
  transforms::Trace prefix;  // The moves with which every schedule starts.
  Subspace subspace;         // If there is one, a tree goes on until it has none of it left.
  std::vector<std::filesystem::path> warm_start;  // Journals.
  bool cold_start = false;     // Leaves out the work folder's journal, which is the default.
  std::vector<int64_t> sizes;  // If empty: the quoted sizes, and a sample of the range.
  std::vector<profiler::MathMode> modes = {profiler::MathMode::kFp32, profiler::MathMode::kTf32};
  profiler::MathMode first_mode = profiler::MathMode::kFp32;  // The one that PyTorch starts in.
  bool no_library = false;
  Chat chat;  // With a language model that proposes moves; may be null.
  std::function<bool()> interrupted = [] { return false; };  // Once true, it publishes and ends.
};

// The speedup that a call should get at each quoted size, by a name such as "fp32 mode".
using Expectation = std::map<std::string, std::vector<double>>;

struct TuningReport {
  std::string run;  // Its name in the journal; empty if no trial finished.
  std::vector<Ranking> trees;
  std::vector<emitter::ModulePlan> plans;  // Those of this run's file.
  Expectation expectation;                 // Of that file.
  bool no_library = false;
  bool races_reference = false;  // The file times its plans against PyTorch, and runs the fastest.
  bool measured = false;
  int recalled = 0;            // Trials whose results came from the journal.
  absl::Duration search_time;  // Without the survey and the re-measurement.
  std::string ending;          // Why the search stopped.
  std::string advice;          // What came of it; empty if no model was asked.
  std::string publication;     // Where the file went.
};

// Writes progress to `log`. If the profiler fails, what was found until then is still published.
absl::StatusOr<TuningReport> Tune(const ir::Problem& problem, const TuningOptions& options,
                                  profiler::Profiler& profiler, const Clock& clock,
                                  std::ostream& log);

// Where times come from, for the head of a file.
std::string DescribePlatform(const profiler::Platform& platform);

}  // namespace lora::mcts

#endif  // MCTS_TUNER_TUNING_RUN_H_
