#include "transforms/registry.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "ir/status.h"
#include "transforms/graph/accumulate.h"
#include "transforms/graph/fuse.h"
#include "transforms/graph/library.h"
#include "transforms/graph/make_contiguous.h"
#include "transforms/graph/merge.h"
#include "transforms/graph/move_sum.h"
#include "transforms/graph/skip_tiles.h"
#include "transforms/graph/split_reduction.h"
#include "transforms/graph/transpose.h"
#include "transforms/memory/fuse_operand.h"
#include "transforms/memory/load_matrices.h"
#include "transforms/memory/pack_operands.h"
#include "transforms/memory/pad.h"
#include "transforms/memory/stage_registers.h"
#include "transforms/memory/stage_result.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/stagger.h"
#include "transforms/memory/swizzle.h"
#include "transforms/memory/vectorize.h"
#include "transforms/pipelining/defer_wait.h"
#include "transforms/pipelining/occupy.h"
#include "transforms/pipelining/overlap.h"
#include "transforms/pipelining/peel_edges.h"
#include "transforms/pipelining/persist.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/pipelining/prefetch.h"
#include "transforms/pipelining/specialise.h"
#include "transforms/pipelining/unroll.h"
#include "transforms/precision/fast_math.h"
#include "transforms/precision/fuse_pack.h"
#include "transforms/precision/predict.h"
#include "transforms/precision/promote.h"
#include "transforms/precision/repair.h"
#include "transforms/precision/split_precision.h"
#include "transforms/tiling/align_runs.h"
#include "transforms/tiling/deal_columns.h"
#include "transforms/tiling/deal_panels.h"
#include "transforms/tiling/slice_epilogue.h"
#include "transforms/tiling/split_chains.h"
#include "transforms/tiling/split_k.h"
#include "transforms/tiling/tensor_cores.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"
#include "transforms/tiling/tile_split_k.h"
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

constexpr auto kPasses =
    std::to_array<const Pass*>({&kMergePass,       &kMoveSumPass,        &kSplitReductionPass,
                                &kLibraryPass,     &kFusePass,           &kAccumulatePass,
                                &kFastMathPass,    &kSplitPrecisionPass, &kPredictPass,
                                &kRepairPass,      &kPackOperandsPass,   &kTransposePass,
                                &kSkipTilesPass,   &kMakeContiguousPass, &kTileSplitKPass,
                                &kTileBlocksPass,  &kWalkBlocksPass,     &kDealColumnsPass,
                                &kDealPanelsPass,  &kTileWarpsPass,      &kTileThreadsPass,
                                &kTensorCoresPass, &kSliceEpiloguePass,  &kSplitKPass,
                                &kSplitChainsPass, &kAlignRunsPass,      &kTileReductionPass,
                                &kStageSharedPass, &kWarpGroupsPass,     &kStageRegistersPass,
                                &kFusePackPass,    &kFuseOperandPass,    &kPromotePass,
                                &kStageResultPass, &kVectorizePass,      &kLoadMatricesPass,
                                &kStaggerPass,     &kSwizzlePass,        &kPadPass,
                                &kSpecialisePass,  &kDeferWaitPass,      &kPipelinePass,
                                &kPrefetchPass,    &kPeelEdgesPass,      &kUnrollPass,
                                &kOccupyPass,      &kPersistPass,        &kOverlapPass});

std::string Signature(const Pass& pass) {
  std::string text = pass.name + (pass.per_gemm ? "(STEP, product=FIRST" : "(STEP");
  for (const Parameter& parameter : pass.parameters) {
    const std::string fallback = parameter.Spell(parameter.fallback);
    absl::StrAppend(&text, ", ", parameter.name, "=", fallback);
    for (const std::string& word : parameter.words) {
      if (word != fallback) absl::StrAppend(&text, "|", word);
    }
  }
  return text + ")";
}

}  // namespace

std::span<const Pass* const> Passes() { return kPasses; }

bool Precedes(const Pass* a, const Pass* b) {
  return std::ranges::find(kPasses, a) < std::ranges::find(kPasses, b);
}

absl::StatusOr<Move> Resolve(const MoveText& text) {
  const auto* found = std::ranges::find(kPasses, text.pass, &Pass::name);
  if (found == kPasses.end()) return Invalid("there is no pass `", text.pass, "`");
  const Pass& pass = **found;
  Move move{&pass, {text.step}, pass.defaults};
  std::set<std::string> seen;
  for (const auto& [name, value] : text.arguments) {
    if (!seen.insert(name).second) return Invalid("`", name, "` is given twice");
    if (pass.per_gemm && name == "product") {
      move.place.gemm = value;
      continue;
    }
    const auto parameter = std::ranges::find(pass.parameters, name, &Parameter::name);
    if (parameter == pass.parameters.end())
      return Invalid(pass.name, " has no argument `", name, "`");
    LORA_ASSIGN_OR_RETURN(const int code, ParseValue(*parameter, value));
    parameter->give(move.arguments, code);
  }
  return move;
}

absl::StatusOr<Trace> Resolve(const TraceText& text) {
  Trace trace;
  for (const MoveText& each : text) {
    absl::StatusOr<Move> move = Resolve(each);
    if (!move.ok()) return Invalid(ToString(each), ": ", move.status().message());
    trace.push_back(*std::move(move));
  }
  return trace;
}

absl::StatusOr<Trace> ParseTrace(const std::string& text) {
  LORA_ASSIGN_OR_RETURN(const TraceText parsed, ParseTraceText(text));
  return Resolve(parsed);
}

std::string DescribePasses() {
  constexpr std::array kPhases = {"algebra", "blocks", "compute", "memory", "copies", "overlap"};
  std::string text = "The first value of an argument is its default.\n";
  const Pass* previous = nullptr;
  for (const Pass* pass : Passes()) {
    if (previous == nullptr || previous->phase != pass->phase) {
      absl::StrAppend(&text, "\n", kPhases[static_cast<int>(pass->phase)], "\n");
    }
    absl::StrAppend(&text, "  ", Signature(*pass), "\n      ", pass->summary,
                    pass->preserves_bits ? "" : " (approximating)", "\n");
    previous = pass;
  }
  return text;
}

}  // namespace lora::transforms
