// mcts_cli's command line.

#ifndef MCTS_CLI_FLAGS_H_
#define MCTS_CLI_FLAGS_H_

#include <set>

#include "ir/problem/adapter.h"
#include "mcts/report/report.h"
#include "mcts/store/listing.h"
#include "mcts/tuner/tuning_run.h"

namespace lora::mcts {

enum class IrStage { kScheduled, kLowered };

struct Flags : TuningOptions {
  std::set<std::string> given;  // Their names.

  ir::Problem problem = ir::LoraProblem();  // With the tolerances that were asked for.
  std::optional<ir::Layer> layer;           // If any flag of one was given.
  std::optional<ir::AdapterPart> adapter;
  bool dropout = false;
  bool float32_adapters = false;
  bool exact = false;
  std::optional<double> rtol;
  std::optional<double> atol;
  std::optional<profiler::MathMode> mode;
  std::optional<ir::Target> target;
  int jobs = 0;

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
};

// `arguments` come without the program's name. An error is one line that names what is wrong.
absl::StatusOr<Flags> ParseFlags(std::vector<std::string> arguments);

// The last part of that: which flags may be given together.
absl::Status CheckTogether(const Flags& flags);

extern const char kHelp[];  // The text of help.txt.

}  // namespace lora::mcts

#endif  // MCTS_CLI_FLAGS_H_
