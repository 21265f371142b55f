// mcts_cli's command line.

#ifndef MCTS_CLI_FLAGS_H_
#define MCTS_CLI_FLAGS_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "ir/problem/adapter.h"
#include "ir/problem/problem.h"
#include "ir/target.h"
#include "mcts/evaluate/subspace.h"
#include "mcts/evaluate/trial_rules.h"
#include "mcts/learned/priors.h"
#include "mcts/report/report.h"
#include "mcts/search/options.h"
#include "mcts/store/listing.h"
#include "profiler/profiler.h"

namespace lora::mcts {

enum class IrStage { kScheduled, kLowered };

struct Flags {
  std::optional<absl::Duration> budget;
  std::optional<int> trials;
  SearchOptions search;
  LearnedPriors priors = LearnedPriors::Shipped();
  RewardKind reward = RewardKind::kTime;
  std::optional<double> compiled_speedup;
  CounterUse counters = CounterUse::kPromising;
  transforms::Trace prefix;
  Subspace subspace;
  std::vector<std::filesystem::path> warm_start;
  bool cold_start = false;
  std::vector<int64_t> sizes;
  std::optional<ir::Problem> program;
  std::optional<ir::Layer> layer;  // If any flag of one was given.
  std::optional<ir::AdapterPart> adapter;
  bool dropout = false;
  bool float32_adapters = false;
  std::optional<profiler::MathMode> mode;
  std::optional<ir::Target> target;
  bool exact = false;
  std::optional<double> rtol;
  std::optional<double> atol;
  bool no_library = false;
  int jobs = 0;
  std::optional<std::filesystem::path> out;
  std::filesystem::path work_dir = ".lora-mcts";

  std::vector<GivenTrace> traces;
  bool measure = false;
  std::filesystem::path replay;
  std::optional<int> seeds;
  std::filesystem::path examples;
  std::optional<TreeFormat> dump_tree;
  std::optional<IrStage> dump_ir;
  bool report = false;
  bool serve = false;
  bool study = false;
  bool list_passes = false;
  bool check_flags = false;
  bool help = false;

  // The one that was asked for, or else both; for a file of one plan, fp32.
  std::vector<profiler::MathMode> Modes() const;
  // `problem` with the tolerances that were asked for. To be exact is to have none.
  ir::Problem WithAccuracy(ir::Problem problem) const;
  ir::Problem Problem() const;
};

// `arguments` come without the program's name. An error is one line that names what is wrong.
absl::StatusOr<Flags> ParseFlags(std::vector<std::string> arguments);

}  // namespace lora::mcts

#endif  // MCTS_CLI_FLAGS_H_
