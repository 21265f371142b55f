// The priors of a flat GEMM, where they differ from those of a square one. Reading b is all its
// cost, and it fills the GPU only if its chains run side by side. It is a small part of a call, so
// few choices are offered, and plans share its kernel.

#include <algorithm>

#include "ir/walk.h"
#include "transforms/graph/library.h"
#include "transforms/memory/load_matrices.h"
#include "transforms/memory/pack_operands.h"
#include "transforms/memory/stage_result.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/swizzle.h"
#include "transforms/pipelining/occupy.h"
#include "transforms/pipelining/peel_edges.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/pipelining/prefetch.h"
#include "transforms/pipelining/unroll.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/edit.h"
#include "transforms/tiling/split_k.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"
#include "transforms/tiling/tile_threads.h"
#include "transforms/tiling/tile_warps.h"
#include "transforms/tiling/walk_blocks.h"

namespace lora::transforms {
namespace {

// The library's FMAs take three times as long as a kernel's. Its tensor cores are as fast, but the
// host launches a kernel sooner, which counts where the GPU has nothing to pack meanwhile. Beside
// the library's own large GEMM, the second stream hides this one.
Offer<> OfferFlatLibrary(const ir::Program& program, const Place& place, const Context& context) {
  Offer<> library{.choices = {{1, {}}}};
  const std::string& order = FindGemm(program, place)->order;
  if (CommonArithmetic(order, context) == ir::kUnknownArithmetic ||
      !HoldsAlways(ir::Less(1, OrderField(order, "chains")), context)) {
    return library;
  }
  const auto large = std::ranges::find_if(program.steps, [&](const ir::Step& step) {
    return step.executor == ir::Executor::kOpen && IsDeep(program, {step.name}, context) &&
           !IsFlat(program, {step.name}, context);
  });
  if (large == program.steps.end()) return library;
  if (!UsesTensorCores(program, place, context)) return {};
  if (CanDoWithoutPacking(program, {large->name}, context)) library.skip = 30;
  return library;
}

Offer<TileBlocksArgs> OfferFlatTiles(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {.m = 16, .n = 64}}}};
}

Offer<TileWarpsArgs> OfferFlatWarps(const ir::Program& program, const Place& place,
                                    const Context& context) {
  return {.choices = {{1, {.m = 16, .n = UsesTensorCores(program, place, context) ? 16 : 32}}}};
}

// The cases leave at most one of these legal.
Offer<TileThreadsArgs> OfferFlatThreads(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {.m = 4, .n = 4}}, {1, {.m = 4, .n = 4, .blocked = true}}}};
}

Offer<SplitKArgs> OfferSplitK(const ir::Program& program, const Place& place,
                              const Context& context) {
  const std::string& order = FindGemm(program, place)->order;
  if (IsOneChain(order, context)) return {};
  return {.choices = {{1, {.seams = !IsSeamless(order, context)}}}};
}

Offer<TileReductionArgs> OfferFlatDepths(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {.k = 32}}}};
}

Offer<StageSharedArgs> OfferFlatStaging(const ir::Program& program, const Place& place,
                                        const Context&) {
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  const ir::Matmul& gemm = *FindGemm(program, place);
  return {.choices = {{1,
                       {.a_along = ContiguousDim(program, kernel, gemm.a).value_or(ir::kCols),
                        .b_along = ContiguousDim(program, kernel, gemm.b).value_or(ir::kCols)}}}};
}

Offer<PipelineArgs> OfferFlatPipeline(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {.stages = 4}}}};
}

Offer<UnrollArgs> OfferFlatUnroll(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {}}}};
}

}  // namespace

std::vector<Prior> FlatPriors() {
  return {{kLibraryPass, OfferFlatLibrary},
          {kPackOperandsPass, Never<PackOperandsArgs>},
          {kTileBlocksPass, OfferFlatTiles},
          {kWalkBlocksPass, Never<WalkBlocksArgs>},
          {kTileWarpsPass, OfferFlatWarps},
          {kTileThreadsPass, OfferFlatThreads},
          {kSplitKPass, OfferSplitK},
          {kStageSharedPass, OfferFlatStaging},
          {kSwizzlePass, Never<SwizzleArgs>},
          {kLoadMatricesPass, Never<>},
          {kPipelinePass, OfferFlatPipeline},
          {kPrefetchPass, Never<>},
          {kPeelEdgesPass, Never<>},
          {kUnrollPass, OfferFlatUnroll},
          {kOccupyPass, Never<OccupyArgs>},
          {kTileReductionPass, OfferFlatDepths},
          {kStageResultPass, Never<StageResultArgs>}};
}

}  // namespace lora::transforms
