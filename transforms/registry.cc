#include "transforms/registry.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "ir/status.h"
#include "transforms/graph/accumulate.h"
#include "transforms/graph/fuse.h"
#include "transforms/graph/library.h"
#include "transforms/graph/merge.h"
#include "transforms/lowering/resources.h"
#include "transforms/memory/load_matrices.h"
#include "transforms/memory/pack_operands.h"
#include "transforms/memory/pad.h"
#include "transforms/memory/stage_registers.h"
#include "transforms/memory/stage_result.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/stagger.h"
#include "transforms/memory/swizzle.h"
#include "transforms/memory/vectorize.h"
#include "transforms/pipelining/occupy.h"
#include "transforms/pipelining/overlap.h"
#include "transforms/pipelining/peel_edges.h"
#include "transforms/pipelining/persist.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/pipelining/prefetch.h"
#include "transforms/pipelining/specialise.h"
#include "transforms/pipelining/unroll.h"
#include "transforms/precision/predict.h"
#include "transforms/precision/promote.h"
#include "transforms/precision/repair.h"
#include "transforms/precision/split_precision.h"
#include "transforms/tiling/align_runs.h"
#include "transforms/tiling/deal_columns.h"
#include "transforms/tiling/slice_epilogue.h"
#include "transforms/tiling/split_chains.h"
#include "transforms/tiling/tensor_cores.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"
#include "transforms/tiling/tile_threads.h"
#include "transforms/tiling/tile_warps.h"
#include "transforms/tiling/walk_blocks.h"
#include "transforms/tiling/warp_groups.h"

namespace lora::transforms {
namespace {

absl::StatusOr<int> ParseValue(const Parameter& parameter, const std::string& text) {
  const std::vector<std::string>& words = parameter.words;
  if (!words.empty()) {
    const auto word = std::find(words.begin(), words.end(), text);
    if (word != words.end()) return static_cast<int>(word - words.begin());
    return Invalid(parameter.name, " is one of ", absl::StrJoin(words, ", "));
  }
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= 0 && number <= parameter.greatest) return number;
  return Invalid(parameter.name, " is a number up to ", parameter.greatest);
}

absl::StatusOr<ir::Program> ApplyPass(const Pass& pass, const ir::Program& program,
                                      const Move& move, const ir::Target& target) {
  std::map<std::string, std::string> given;
  for (const auto& [key, value] : move.arguments) {
    if (!given.emplace(key, value).second) return Invalid("`", key, "` is given twice");
  }
  const auto take = [&](const std::string& key, const std::string& fallback) {
    const auto entry = given.extract(key);
    return entry.empty() ? fallback : entry.mapped();
  };
  const Place place{move.step, pass.per_product ? take("product", "") : ""};
  Arguments arguments;
  for (const Parameter& parameter : pass.parameters) {
    LORA_ASSIGN_OR_RETURN(arguments[parameter.name],
                          ParseValue(parameter, take(parameter.name, parameter.fallback)));
  }
  if (!given.empty()) return Invalid(pass.name, " has no argument `", given.begin()->first, "`");

  LORA_ASSIGN_OR_RETURN(ir::Program result, pass.apply(program, place, arguments, target));
  if (result == program) return Refusal("changes nothing");
  for (const ir::Step& step : result.steps) {
    LORA_RETURN_IF_ERROR(CheckResources(step, target));
  }
  return result;
}

std::string Signature(const Pass& pass) {
  std::string text = pass.name + (pass.per_product ? "(STEP, product=FIRST" : "(STEP");
  for (const Parameter& parameter : pass.parameters) {
    absl::StrAppend(&text, ", ", parameter.name, "=", parameter.fallback);
    for (const std::string& word : parameter.words) {
      if (word != parameter.fallback) absl::StrAppend(&text, "|", word);
    }
  }
  return text + ")";
}

}  // namespace

std::span<const Pass> Passes() {
  static const std::vector<Pass> passes = {
      MergePass(),          LibraryPass(),       FusePass(),          AccumulatePass(),
      SplitPrecisionPass(), PredictPass(),       RepairPass(),        PackOperandsPass(),
      TileBlocksPass(),     WalkBlocksPass(),    DealColumnsPass(),   TileWarpsPass(),
      TileThreadsPass(),    TensorCoresPass(),   SliceEpiloguePass(), SplitChainsPass(),
      AlignRunsPass(),      TileReductionPass(), StageSharedPass(),   WarpGroupsPass(),
      StageRegistersPass(), PromotePass(),       StageResultPass(),   VectorizePass(),
      LoadMatricesPass(),   StaggerPass(),       SwizzlePass(),       PadPass(),
      SpecialisePass(),     PipelinePass(),      PrefetchPass(),      PeelEdgesPass(),
      UnrollPass(),         OccupyPass(),        PersistPass(),       OverlapPass(),
  };
  return passes;
}

absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Move& move,
                                  const ir::Target& target) {
  for (const Pass& pass : Passes()) {
    if (pass.name != move.pass) continue;
    absl::StatusOr<ir::Program> result = ApplyPass(pass, program, move, target);
    if (result.ok()) return result;
    return absl::Status(result.status().code(),
                        absl::StrCat(ToString(move), ": ", result.status().message()));
  }
  return Invalid(ToString(move), ": there is no pass `", move.pass, "`");
}

absl::StatusOr<ir::Program> Apply(const ir::Program& program, const Trace& trace,
                                  const ir::Target& target) {
  ir::Program result = program;
  for (const Move& move : trace) {
    LORA_ASSIGN_OR_RETURN(result, Apply(result, move, target));
  }
  return result;
}

std::string DescribePasses() {
  constexpr std::array kPhases = {"algebra", "blocks", "compute", "memory", "copies", "overlap"};
  std::string text = "The first value of an argument is its default.\n";
  const Pass* previous = nullptr;
  for (const Pass& pass : Passes()) {
    if (previous == nullptr || previous->phase != pass.phase) {
      absl::StrAppend(&text, "\n", kPhases[static_cast<int>(pass.phase)], "\n");
    }
    absl::StrAppend(&text, "  ", Signature(pass), "\n      ", pass.summary,
                    pass.preserves_bits ? "" : " (approximating)", "\n");
    previous = &pass;
  }
  return text;
}

}  // namespace lora::transforms
