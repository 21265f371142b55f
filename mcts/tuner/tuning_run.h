// One whole search: survey the sizes, grow a tree for each class of them, retime the finalists, and
// publish the file. It publishes on the way too, so a kill leaves a good one.

#ifndef MCTS_TUNER_TUNING_RUN_H_
#define MCTS_TUNER_TUNING_RUN_H_

#include "mcts/advice/adviser.h"
#include "mcts/search/forest.h"
#include "mcts/tuner/variants.h"

namespace lora::mcts {

struct TuningOptions : SpaceSettings {
  std::optional<std::filesystem::path> out;
  std::filesystem::path work_dir = ".lora-mcts";
  absl::Duration budget = absl::InfiniteDuration();  // On the clock, re-measurement included.
  std::optional<int> trials;
  SearchOptions search;
  TrialRules rules;
  std::vector<std::filesystem::path> warm_start;  // Journals.
  bool cold_start = false;     // Leaves out the work folder's journal, which is the default.
  std::vector<int64_t> sizes;  // If empty: the quoted sizes, and a sample of the range.
  std::vector<profiler::MathMode> modes = {profiler::MathMode::kFp32, profiler::MathMode::kTf32};
  profiler::MathMode first_mode = profiler::MathMode::kFp32;  // The one that PyTorch starts in.
  Chat chat;  // With a language model that proposes moves; may be null.
  std::function<bool()> interrupted = [] { return false; };  // Once true, it publishes and ends.

  const std::vector<int64_t>& QuotedSizes(const ir::Problem& problem) const {
    return sizes.empty() ? problem.quoted_d : sizes;
  }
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

  int CountTrials() const;
};

// Writes progress to `log`. If the profiler fails, what was found until then is still published.
absl::StatusOr<TuningReport> Tune(const ir::Problem& problem, const TuningOptions& options,
                                  profiler::Profiler& profiler, const Clock& clock,
                                  std::ostream& log);

// The trials so far, and the best speedup in the heaviest class of each mode.
std::string ProgressLine(const TuningReport& report, absl::Duration elapsed);

// Overall and in each mode, as what follows "Expect".
std::string DescribeExpectation(const Expectation& expectation, bool measured);

// A row for each tree, with its speedup on each timed family; why slow plans ship; the rate of
// trials, where the file went, and what to expect of it.
std::string Summary(const TuningReport& report);

}  // namespace lora::mcts

#endif  // MCTS_TUNER_TUNING_RUN_H_
