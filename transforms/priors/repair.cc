// The priors of a repair's kernel, where they differ from those of a dense one.

#include "transforms/memory/stage_shared.h"
#include "transforms/memory/stagger.h"
#include "transforms/pipelining/specialise.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/edit.h"
#include "transforms/tiling/deal_columns.h"
#include "transforms/tiling/split_chains.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"

namespace lora::transforms {
namespace {

// Loading the operands' tiles is most of a repair's time, and wide ones are loaded least often.
Offer<TileBlocksArgs> OfferRepairTiles(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {.m = 256, .n = 256}}, {0.15, {.m = 256, .n = 128}}}};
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
  return {.skip = IsDeep(program, place, context) ? 0 : unstaged, .choices = {{1, {}}}};
}

Offer<> OfferStagger(const ir::Program&, const Place&, const Context&) {
  return {.skip = 0.15, .choices = {{1, {}}}};
}

Offer<SpecialiseArgs> OfferRepairProducers(const ir::Program&, const Place&, const Context&) {
  return {.skip = 0.15, .choices = {{1, {.stages = 3}}, {0.25, {.stages = 3, .tma = false}}}};
}

}  // namespace

std::vector<Prior> RepairPriors() {
  return {{kTileBlocksPass, OfferRepairTiles},    {kDealColumnsPass, OfferDealColumns},
          {kSplitChainsPass, OfferRepairChains},  {kTileReductionPass, OfferRepairDepths},
          {kStageSharedPass, OfferRepairStaging}, {kStaggerPass, OfferStagger},
          {kSpecialisePass, OfferRepairProducers}};
}

}  // namespace lora::transforms
