// What a plan does, from its trace and its times.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "mcts/report/findings.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using Arguments = std::map<std::string, std::string>;
using Moves = std::map<std::string, Arguments>;  // Of one step and its first GEMM, by pass.

std::string Quoted(const std::string& step) { return absl::StrCat("`", step, "`"); }

// What becomes of a step as a whole; nothing if it is only scheduled.
std::optional<std::string> Algebra(const std::string& step, const Moves& moves) {
  if (moves.contains("split_precision")) {
    return absl::StrCat(
        "multiplies narrower parts of ", Quoted(step), "'s operands (",
        moves.at("split_precision").at("form"), ") on tensor cores",
        moves.contains("repair") ? " and recomputes the outputs that it flags" : "");
  }
  if (moves.contains("move_sum")) return "sums an operand in place of a GEMM's result";
  if (moves.contains("skip_tiles")) return "skips the masked tiles of " + Quoted(step);
  return std::nullopt;
}

std::string Kernel(const std::string& step, const Moves& moves) {
  const Arguments& tile = moves.at(moves.contains("tile_blocks") ? "tile_blocks" : "tile_split_k");
  std::string text =
      absl::StrCat("computes ", Quoted(step), " in tiles of ", tile.at("m"), " x ", tile.at("n"));
  if (moves.contains("warp_groups")) {
    text += " by wgmma";
  } else if (moves.contains("tensor_cores")) {
    text += " by mma.sync";
  } else if (moves.contains("tile_threads")) {
    text += " by FMA";
  }
  if (moves.contains("tile_split_k") || moves.contains("split_k")) text += ", with split-K";
  if (moves.contains("specialise")) {
    const Arguments& ring = moves.at("specialise");
    absl::StrAppend(&text, ", from ", ring.at("stages"), " stages that producer warps fill by ",
                    ring.at("copies") == "tma" ? "TMA" : "cp.async");
  } else if (moves.contains("pipeline")) {
    absl::StrAppend(&text, ", from a pipeline of ", moves.at("pipeline").at("stages"), " stages");
  }
  return moves.contains("persist") ? text + ", in persistent blocks" : text;
}

// The exact kernel behind a split GEMM keeps the step's name.
bool IsFallback(const Moves& moves) {
  const auto split = moves.find("split_precision");
  return split != moves.end() && split->second.at("fallback") == "kernel";
}

double TimeOf(const std::string& step, const JournalEntry& trial) {
  double ms = 0;
  for (const profiler::Timing& timing : trial.timings) {
    for (const profiler::KernelRecord& kernel : timing.kernels) {
      if (StepOf(kernel.name) == step) ms += kernel.ms;
    }
  }
  return ms;
}

}  // namespace

std::string DescribePlan(const JournalEntry& trial) {
  const absl::StatusOr<transforms::Trace> trace = transforms::ParseTrace(trial.trace);
  if (!trace.ok()) return "";
  std::map<std::string, Moves> steps;
  for (const transforms::Move& move : *trace) {
    if (!move.place.gemm.empty()) continue;
    const transforms::MoveText text = Spell(WithAllArguments(move));
    steps[text.step][text.pass] = {text.arguments.begin(), text.arguments.end()};
  }

  std::vector<std::string> clauses;
  std::vector<std::string> kernels;
  std::vector<std::string> fused;
  std::vector<std::string> left;
  for (const auto& [step, moves] : steps) {
    if (const auto clause = Algebra(step, moves)) clauses.push_back(*clause);
    if (moves.contains("tile_blocks") || moves.contains("tile_split_k")) kernels.push_back(step);
    if (moves.contains("fuse")) fused.push_back(Quoted(step));
    if (moves.contains("library")) left.push_back(Quoted(step));
  }
  if (!fused.empty())
    clauses.insert(clauses.begin(),
                   "fuses " + absl::StrJoin(fused, " and ") + " with what follows");
  if (!kernels.empty()) {
    const std::string chief = std::ranges::max(kernels, {}, [&](const std::string& step) {
      return std::pair(!IsFallback(steps[step]), TimeOf(step, trial));
    });
    clauses.push_back(Kernel(chief, steps[chief]));
  }
  if (!left.empty())
    clauses.push_back("leaves " + absl::StrJoin(left, " and ") + " to the library");
  if (clauses.empty()) return "The plan runs the program's steps as they are written.";
  if (clauses.size() > 1) clauses.back().insert(0, "and ");
  return absl::StrCat("The plan ", absl::StrJoin(clauses, "; "), ".");
}

}  // namespace lora::mcts
