// The priors of a repair's kernel, where they differ from those of a dense one.

#include "transforms/memory/pack_operands.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/stagger.h"
#include "transforms/memory/swizzle.h"
#include "transforms/pipelining/peel_edges.h"
#include "transforms/pipelining/specialise.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/edit.h"
#include "transforms/tiling/deal_columns.h"
#include "transforms/tiling/deal_panels.h"
#include "transforms/tiling/split_chains.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"

namespace lora::transforms {
namespace {

bool HasBAlongK(const ir::Program& program, const Place& place) {
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  return ContiguousDim(program, kernel, FindGemm(program, place)->b) == ir::kRows;
}

// Loading the operands' tiles is most of a repair's time, and wide ones are loaded least often.
Offer<TileBlocksArgs> OfferRepairTiles(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {.m = 256, .n = 256}}, {0.15, {.m = 256, .n = 128}}}};
}

// Where rows are not whole vectors, copying the operands first saves a quarter of its time. Not so
// in several chains, which may start anywhere in a vector.
Offer<PackOperandsArgs> OfferRepairPacking(const ir::Program& program, const Place& place,
                                           const Context& context) {
  const ir::Matmul& gemm = *FindGemm(program, place);
  const bool aligned = HoldsAlways(ir::Equal(gemm.out.ranges[ir::kCols].extent % 4, 0), context);
  if (!context.target.specific || aligned || !IsOneChain(gemm.order, context)) return {};
  return {.choices = {{1, {.a_along = ir::kCols}}}};
}

Offer<DealColumnsArgs> OfferDealColumns(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{0.03, {.together = 1}}, {0.3, {}}, {1, {.together = 4}}}};
}

Offer<SplitChainsArgs> OfferRepairChains(const ir::Program& program, const Place& place,
                                         const Context& context) {
  const std::string& order = FindGemm(program, place)->order;
  const bool seamless = IsSeamless(order, context);
  if (seamless && IsOneChain(order, context)) return {};
  return {.choices = {{1, {.total = ir::Space::kRegister, .seams = !seamless}}}};
}

// Only a tile of 32 can be staggered, and a GeForce card has no room for three of those.
Offer<TileReductionArgs> OfferRepairDepths(const ir::Program& program, const Place& place,
                                           const Context& context) {
  const int64_t depth = Depth(program, place, context);
  if (depth <= 16) return {.choices = {{1, {.k = depth <= 8 ? 8 : 16}}}};
  return {.choices = {{context.target.IsGeForce() ? 3 : 0.05, {.k = 16}}, {1, {.k = 32}}}};
}

// A second ring cannot share the memory of one that producers fill.
Offer<StageSharedArgs> OfferRepairStaging(const ir::Program& program, const Place& place,
                                          const Context& context) {
  const double unstaged = context.target.specific ? 3 : 0.5;
  const double skip = IsDeep(program, place, context) ? 0 : unstaged;
  if (HasBAlongK(program, place)) return {.skip = skip, .choices = {{1, {.b_along = ir::kRows}}}};
  return {.skip = skip, .choices = {{1, {}}}};
}

Offer<> OfferStagger(const ir::Program&, const Place&, const Context&) {
  return {.skip = 0.15, .choices = {{1, {}}}};
}

Offer<SpecialiseArgs> OfferRepairProducers(const ir::Program&, const Place&, const Context&) {
  return {.skip = 0.15, .choices = {{1, {.stages = 3}}, {0.25, {.stages = 3, .tma = false}}}};
}

Offer<> OfferDealPanels(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {}}}};
}

// An MMA's lanes load four words from each of eight lines that run along k, or else eight from each
// of four. Padding would leave no room for a third stage.
Offer<SwizzleArgs> OfferPanelSwizzle(const ir::Program& program, const Place& place,
                                     const Context& context) {
  if (!IsDeep(program, place, context)) return {};
  return {.choices = {{1, {.a = 4, .b = HasBAlongK(program, place) ? 4 : 8}}}};
}

}  // namespace

// With 1,024 threads, a second copy of the loads would make registers spill.
std::vector<Prior> PanelPriors() {
  return {{kDealPanelsPass, OfferDealPanels},
          {kSwizzlePass, OfferPanelSwizzle},
          {kPeelEdgesPass, Never<>}};
}

std::vector<Prior> RepairPriors() {
  return {{kPackOperandsPass, OfferRepairPacking},
          {kTileBlocksPass, OfferRepairTiles},
          {kDealColumnsPass, OfferDealColumns},
          {kSplitChainsPass, OfferRepairChains},
          {kTileReductionPass, OfferRepairDepths},
          {kStageSharedPass, OfferRepairStaging},
          {kStaggerPass, OfferStagger},
          {kSpecialisePass, OfferRepairProducers}};
}

}  // namespace lora::transforms
