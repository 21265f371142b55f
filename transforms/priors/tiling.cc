// The priors of the passes in transforms/tiling/.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "ir/launch.h"
#include "ir/split.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"
#include "transforms/tiling/align_runs.h"
#include "transforms/tiling/slice_epilogue.h"
#include "transforms/tiling/split_chains.h"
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

// As a scan does that packs b along k.
bool WritesDownColumns(const ir::Program& program, const ir::Step& step) {
  bool found = false;
  ir::ForEach<ir::Map>(step.body, [&](const ir::Map& map) {
    found |= !map.reduce && IsIn(ir::Space::kGlobal, program, step, map.out) &&
             ContiguousDim(program, step, map.out) == ir::kRows;
  });
  return found;
}

// As the second step of tile_split_k does. A plan with a free order has no survey.
bool AddsSlices(const ir::Step& step, const Context& context) {
  return context.tolerance.by_norm && HasHeavyElements(step);
}

// Whether the step scans long rows for a split GEMM with a free order. Atomic updates of the same
// few rows then bound it, unless threads fold more and neighbouring blocks take other rows.
bool ScansLongRows(const ir::Program& program, const ir::Step& step, const Context& context) {
  const auto* scan = ir::FindFirst<ir::Map>(step.body);
  if (!context.tolerance.by_norm || scan == nullptr || !scan->reduce) return false;
  const ir::View& source = scan->in[0];
  return ir::LayoutOf(*ir::FindGlobal(program, scan->out.buffer), scan->out)
             .IsBroadcast(ir::kCols) &&
         HoldsAlways(
             ir::LessEqual(
                 2048,
                 ir::LayoutOf(*ir::FindGlobal(program, source.buffer), source).Extent(ir::kCols)),
             context);
}

// A step without a GEMM only moves memory, and any fair tile does that well.
Offer<TileBlocksArgs> OfferMapTiles(const ir::Program& program, const ir::Step& step,
                                    const Context& context) {
  const auto [rows, cols] = ResultOf(step).ranges;
  if (AddsSlices(step, context)) {
    if (SourceDim(program, step) == ir::kRows) return {.choices = {{1, {.m = 128, .n = 4}}}};
    return {.choices = {{1, {.m = 4, .n = 128}}}};
  }
  if (AxisOfCells(program, step)) return {};  // The default schedule keeps a cell in one warp.
  if (HasHeavyElements(step)) {
    // Each element is a loop of its own, so there are few, and they want many small blocks.
    if (rows.extent == 1) return {.choices = {{1, {.m = 1, .n = 64}}}};
    if (HoldsAlways(ir::LessEqual(cols.extent, 256), context))
      return {.choices = {{1, {.m = 8, .n = 8}}}};
    // Blocks of four warps fill an SM's registers closely enough for a scan to take one wave.
    if (SourceDim(program, step) == ir::kRows) return {.choices = {{1, {.m = 32, .n = 4}}}};
    if (WritesDownColumns(program, step)) return {.choices = {{1, {.m = 8, .n = 16}}}};
    return {.choices = {{1, {.m = 2, .n = 64}}}};
  }
  if (HoldsAlways(ir::LessEqual(rows.extent, 32), context))
    return {.choices = {{1, {.m = 32, .n = 32}}}};
  if (HoldsAlways(ir::LessEqual(cols.extent, 64), context))
    return {.choices = {{1, {.m = 8, .n = 32}}}};
  // The more of a reduction a thread does itself, the fewer atomic updates it makes.
  const ir::Map& last = *step.body.back().As<ir::Map>();
  const ir::Layout out = ir::LayoutOf(*ir::FindGlobal(program, last.out.buffer), last.out);
  if (!last.reduce) {
    // A thread that loads several elements for each that it stores soon runs out of registers.
    if (out.ContiguousDim() == ir::kRows)
      return {.choices = {
                  {1, {.m = 16, .n = 128}}, {0.4, {.m = 32, .n = 64}}, {0.2, {.m = 32, .n = 128}}}};
    return {.choices = {
                {1, {.m = 8, .n = 256}}, {0.4, {.m = 32, .n = 128}}, {0.4, {.m = 32, .n = 64}}}};
  }
  if (out.IsBroadcast(ir::kRows)) {
    return {.choices = {
                {1, {.m = 256, .n = 32}}, {0.4, {.m = 256, .n = 64}}, {0.3, {.m = 128, .n = 32}}}};
  }
  if (ScansLongRows(program, step, context)) {
    return {.choices = {
                {1, {.m = 32, .n = 512}}, {0.7, {.m = 32, .n = 256}}, {0.5, {.m = 32, .n = 1024}}}};
  }
  return {.choices = {{1, {.m = 32, .n = 256}}, {0.3, {.m = 32, .n = 128}}}};
}

// Makes tiles taller where they would be too many to launch.
Offer<TileBlocksArgs> WithinTheGrid(Offer<TileBlocksArgs> offer, const ir::Step& step,
                                    const Context& context) {
  constexpr int kTallest = 32;  // Enough for any size of a problem.
  const ir::Expr rows = ResultOf(step).ranges[ir::kRows].extent;
  for (auto& [weight, tile] : offer.choices) {
    while (*tile.m < kTallest &&
           !HoldsAlways(ir::LessEqual(ir::CeilDiv(rows, *tile.m), ir::kMostGridRows), context))
      tile.m = 2 * *tile.m;
  }
  return offer;
}

// Two warp groups, each with all the sums that its registers hold.
Offer<TileBlocksArgs> OfferGroupTiles(const GemmTraits& traits) {
  if (traits.sums > 1) return {.choices = {{1, {.m = 128, .n = MostGroupColumns(traits)}}}};

  return {.choices = {
              {1, {.m = 128, .n = 256}}, {0.3, {.m = 256, .n = 128}}, {0.1, {.m = 128, .n = 128}}}};
}

// Whole rows, so that a is read once, and so few that most SMs get a block.
Offer<TileBlocksArgs> OfferSkinnyTiles(const ir::Matmul& gemm, const Context& context) {
  const int n = HoldsAlways(ir::LessEqual(gemm.out.ranges[ir::kCols].extent, 16), context)
                    ? 16
                    : kSkinnyColumns;
  Offer<TileBlocksArgs> offer;
  for (const int m : {16, 32, 64}) {
    const ir::Expr blocks = ir::CeilDiv(gemm.out.ranges[ir::kRows].extent, m);
    const double own_share = static_cast<double>(m) / (m + n);  // Every block reads all of b.
    offer.choices.push_back(
        {std::pow(WaveEfficiency(blocks, context) * own_share, 4), {.m = m, .n = n}});
  }
  return offer;
}

// With tiles of m x n, for all the items of a batch.
ir::Expr BlocksFor(const ir::Program& program, const ir::View& result, int m, int n) {
  const auto& [rows, cols] = result.ranges;
  return program.Items() * ir::CeilDiv(rows.extent, m) * ir::CeilDiv(cols.extent, n);
}

// By the cycles that all waves take. A small tile waits for L2, and a large one leaves SMs idle.
Offer<TileBlocksArgs> OfferLoneTiles(const ir::Program& program, const Place& place,
                                     const Context& context) {
  constexpr double kProductsInACycle = 2048;
  constexpr double kLoadsInACycle = 27;
  constexpr double kResultsInACycle = 4;
  constexpr std::pair<int, int> kTiles[] = {{128, 256}, {256, 128}, {192, 128},
                                            {128, 128}, {64, 256},  {256, 64},
                                            {128, 64},  {64, 128},  {64, 64}};
  const auto depth = static_cast<double>(Depth(program, place, context));
  Offer<TileBlocksArgs> offer;
  for (const auto& [m, n] : kTiles) {
    const ir::Expr waves =
        ir::CeilDiv(BlocksFor(program, FindGemm(program, place)->out, m, n), context.target.sms);
    const double cycles = depth * std::max(m * n / kProductsInACycle, (m + n) / kLoadsInACycle) +
                          m * n / kResultsInACycle;
    // Of two tiles that are alike but for their turn, the wider makes fewer `wgmma`s.
    const double width = std::pow(n, 0.5);
    offer.choices.push_back(
        {width * std::pow(cycles * Mean(waves, context), -12), {.m = m, .n = n}});
  }
  return offer;
}

Offer<TileBlocksArgs> OfferTileBlocks(const ir::Program& program, const Place& place,
                                      const Context& context) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  // A reduction along an axis has nothing to tune, and gets its default schedule.
  if (step.executor != ir::Executor::kOpen || ReducedAxis(program, step)) return {};
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr) return WithinTheGrid(OfferMapTiles(program, step, context), step, context);
  if (IsSkinny(program, place, context)) return OfferSkinnyTiles(*gemm, context);
  if (WantsWarpGroups(program, place, context)) {
    return IsLone16Bit(program, place, context) ? OfferLoneTiles(program, place, context)
                                                : OfferGroupTiles(TraitsOf(program, step, *gemm));
  }
  const int64_t tiles_in_registers = std::ssize(Results(*gemm));
  Offer<TileBlocksArgs> offer;
  for (const int m : {32, 64, 128, 256}) {
    for (const int n : {32, 64, 128, 256}) {
      if (m * n * tiles_in_registers > ir::kRegistersPerSm / 2) continue;
      const ir::Expr blocks = BlocksFor(program, ResultOf(step), m, n);
      // A block that fills an SM leaves it idle during its barriers and its epilogue.
      const double alone = m * n * tiles_in_registers > ir::kRegistersPerSm / 4 ? 0.3 : 1;
      const double load_cost = UsesTensorCores(program, place, context) ? 40 : 16;
      const double computing =
          ReuseWeight(m, n, load_cost) * alone * std::pow(WaveEfficiency(blocks, context), 12);
      // Moving memory wants long rows, and many blocks on an SM.
      const double moving =
          (n >= m ? 1.0 : 0.3) * std::pow(0.4, std::abs(std::log2(m * n / 4096.0)));
      offer.choices.push_back(
          {IsDeep(program, place, context) ? computing : moving, {.m = m, .n = n}});
    }
  }
  return offer;
}

// The likeliest tile, in the two numbers of slices that fill the GPU best for their cost.
Offer<TileSplitKArgs> OfferTileSplitK(const ir::Program& program, const Place& place,
                                      const Context& context) {
  constexpr double kTermsOfASlice = 192;  // Storing one and adding it takes as long as so many.
  if (!IsLoneSplit(program, place, context)) return {};
  const Offer<TileBlocksArgs> tiles = OfferTileBlocks(program, place, context);
  if (tiles.choices.empty()) return {};
  const auto [m, n] =
      std::ranges::max(tiles.choices, {}, &Offer<TileBlocksArgs>::Weighted::weight).with;
  const ir::Expr blocks = BlocksFor(program, FindGemm(program, place)->out, *m, *n);
  const auto depth = static_cast<double>(Depth(program, place, context));
  Offer<TileSplitKArgs> offer{.skip = 1};
  for (int slices = 2; slices <= kMostSlices; ++slices) {
    const double gain = WaveEfficiency(blocks * slices, context) / WaveEfficiency(blocks, context) /
                        (1 + kTermsOfASlice * slices / depth);
    if (gain > 1.05)
      offer.choices.push_back({std::pow(gain, 8), {.m = *m, .n = *n, .slices = slices}});
  }
  std::ranges::stable_sort(offer.choices, std::greater(), &Offer<TileSplitKArgs>::Weighted::weight);
  if (offer.choices.size() > 2) offer.choices.resize(2);
  return offer;
}

Offer<WalkBlocksArgs> OfferWalkBlocks(const ir::Program& program, const Place& place,
                                      const Context& context) {
  if (ScansLongRows(program, *ir::FindStep(program, place.step), context))
    return {.skip = 0.3, .choices = {{1, {.rows = 32}}, {0.5, {.rows = 128}}}};
  if (Depth(program, place, context) <= 32) return {};  // Such operands fit in L2 whole.
  if (IsSkinny(program, place, context)) return {};     // Its tiles make one column.
  // Warp groups are fast enough to miss L2, and only blocks that walk can persist.
  return {.skip = WantsWarpGroups(program, place, context) ? 0.05 : 1,
          .choices = {{0.4, {.rows = 4}}, {1, {.rows = 8}}, {0.6, {.rows = 16}}}};
}

// Every element has many tiles in registers, so a thread takes one.
Offer<TileWarpsArgs> OfferFewElements(int64_t rows, int64_t cols, int along) {
  if (rows == 1) return {.choices = {{1, {.m = 1, .n = 32}}}};
  if (rows * cols <= 64) return {.choices = {{1, {.m = 8, .n = 4}}}};
  // Eight threads fill a sector as they load, and the other four half of one as they store.
  if (along == ir::kRows) return {.choices = {{1, {.m = 8, .n = 4}}}};
  return {.choices = {{1, {.m = 1, .n = 32}}}};
}

Offer<TileWarpsArgs> OfferTileWarps(const ir::Program& program, const Place& place,
                                    const Context& context) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  const auto [rows, cols] = BlockTile(step);
  if (FindGemm(program, place) == nullptr) {
    if (AddsSlices(step, context))
      return {.choices = {{1, {.m = rows > cols ? 128 : 1, .n = rows > cols ? 1 : 128}}}};
    if (ScansLongRows(program, step, context)) {
      const auto eighth = static_cast<int>(cols / 8);
      return {.choices = {{1, {.m = 32, .n = eighth}}, {0.4, {.m = 32, .n = 2 * eighth}}}};
    }
    if (HasHeavyElements(step))
      return OfferFewElements(
          rows, cols, WritesDownColumns(program, step) ? ir::kRows : SourceDim(program, step));
    // Only the number of warps matters.
    Offer<TileWarpsArgs> offer{.choices = {{1, {.m = cols == 32 && rows < 32 ? 8 : 32, .n = 32}}}};
    if (rows >= 128) offer.choices.push_back({1.5, {.m = 64, .n = 32}});
    if (cols >= 64) offer.choices.push_back({rows * cols <= 2048 ? 1.5 : 0.3, {.m = 16, .n = 32}});
    if (rows * cols <= 2048 && cols >= 64)
      offer.choices.push_back({rows <= 16 ? 2.0 : 1.0, {.m = 8, .n = 32}});
    return offer;
  }
  if (IsSkinny(program, place, context)) {
    // The more warps, the sooner a tile's copies are under way.
    return {.choices = {{1, {.m = 16, .n = 8}}, {0.3, {.m = 16, .n = 16}}}};
  }
  if (WantsWarpGroups(program, place, context)) {
    const auto n = static_cast<int>(cols);
    if (rows < 256) return {.choices = {{1, {.m = 16, .n = n}}}};
    return {.choices = {{1, {.m = 32, .n = n}}, {0.3, {.m = 16, .n = n}}}};
  }
  Offer<TileWarpsArgs> offer;
  for (const int m : {16, 32, 64, 128}) {
    for (const int n : {16, 32, 64, 128}) {
      if (m * n < 512 || m * n > 4096) continue;
      // Each of an SM's four schedulers wants a warp.
      const double filled = rows * cols >= 4 * m * n ? 1 : 0.25;
      // Tensor cores want all the reuse they can get. FMAs gain more from four warps a scheduler.
      const double computing = UsesTensorCores(program, place, context)
                                   ? std::pow(ReuseWeight(m, n, 32), 2)
                                   : ReuseWeight(m, n, 24) * (m * n > 2048 ? 0.1 : 1);
      const double moving = m * n <= 1024 ? 1 : 0.2;
      const double weight = IsDeep(program, place, context) ? computing : moving;
      offer.choices.push_back({weight * filled, {.m = m, .n = n}});
    }
  }
  return offer;
}

Offer<TileThreadsArgs> OfferTileThreads(const ir::Program&, const Place&, const Context&) {
  Offer<TileThreadsArgs> offer;
  for (const int m : {4, 8, 16}) {
    for (const int n : {4, 8, 16})
      offer.choices.push_back({ReuseWeight(m, n, 12), {.m = m, .n = n}});
  }
  return offer;
}

// The cases leave at most one of these legal.
Offer<TensorCoresArgs> OfferTensorCores(const ir::Program& program, const Place& place,
                                        const Context&) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  const bool several = Gemms(step).size() > 1;
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr) return {};
  if (ir::Is16Bit(TypeOf(program, step, gemm->a))) return {.choices = {{1, {}}}};
  constexpr std::array kLater = {ir::kTf32Even, ir::kTf32Away, ir::kTf32Truncate, ir::kFma};
  Offer<TensorCoresArgs> offer;
  if (TraitsOf(program, step, *gemm).own_arithmetic) {
    if (!several) return {.choices = {{1, {}}}};
    for (const ir::Arithmetic rest : kLater) offer.choices.push_back({1, {.rest = rest}});
    return offer;
  }
  for (const ir::Arithmetic first : kTf32Roundings) {
    offer.choices.push_back({1, {.rounding = first}});
    for (const ir::Arithmetic rest : kLater) {
      if (several && rest != first) offer.choices.push_back({1, {.rounding = first, .rest = rest}});
    }
  }
  return offer;
}

Offer<SliceEpilogueArgs> OfferSliceEpilogue(const ir::Program& program, const Place& place,
                                            const Context& context) {
  if (WantsWarpGroups(program, place, context)) {
    // A thread has only two rows.
    const ir::Matmul& gemm = *FindGemm(program, place);
    const bool wide = TileExtent(gemm.out, ir::kCols) > 128;
    // Beside a wide tile, half of a second one makes registers spill. 16 bits share their sums.
    const bool shares = ir::Is16Bit(TypeOf(program, *ir::FindStep(program, place.step), gemm.a));
    const double quarters = shares ? 1 : 2;
    return {.skip = wide ? 0 : 0.7,
            .choices = {{1, {.parts = 2, .of = ir::kCols}},
                        {wide ? quarters : 0.2, {.parts = 4, .of = ir::kCols}}}};
  }
  // Two whole accumulators are no burden while they are small.
  const bool small = AccumulatorRegisters(*ir::FindStep(program, place.step)) <= 32;
  // The tolerance check holds several values for each row and column of a slice.
  const ir::Matmul* gemm = FindGemm(program, place);
  const double quarters = gemm != nullptr && gemm->split ? 4 : 1;
  return {.skip = small ? 3 : 0.05, .choices = {{1, {.parts = 2}}, {quarters, {.parts = 4}}}};
}

Offer<SplitChainsArgs> OfferSplitChains(const ir::Program& program, const Place& place,
                                        const Context& context) {
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  const ir::Matmul& gemm = *FindGemm(program, place);
  const std::string& order = gemm.order;
  const bool seamless =
      TraitsOf(program, kernel, gemm).own_arithmetic || IsSeamless(order, context);
  const bool one_chain = IsOneChain(order, context);
  if (one_chain && seamless) return {};
  const auto option = [&](double weight, ir::Space space) {
    return Offer<SplitChainsArgs>::Weighted{weight, {.total = space, .seams = !seamless}};
  };
  if (one_chain)
    return {.choices = {option(1, ir::Space::kGlobal)}};  // The total is never touched.
  // Two warp groups need most of the shared memory for their ring, and have no registers to spare.
  if (WantsWarpGroups(program, place, context)) return {.choices = {option(1, ir::Space::kGlobal)}};
  const bool roomy = AccumulatorRegisters(kernel) <= 64;
  return {.choices = {option(1, ir::Space::kGlobal), option(0.7, ir::Space::kShared),
                      option(roomy ? 0.4 : 0.02, ir::Space::kRegister)}};
}

Offer<> OfferAlignRuns(const ir::Program& program, const Place& place, const Context& context) {
  if (!WantsWarpGroups(program, place, context)) return {};
  return {.choices = {{1, {}}}};
}

// One block on an SM has to keep enough bytes on their way to hide the latency of DRAM.
Offer<TileReductionArgs> OfferSkinnyDepths(const ir::Matmul& gemm, const ir::Target& target) {
  constexpr int kStages = 4;
  constexpr int kBytes = 2;
  const int64_t lines = TileExtent(gemm.out, ir::kRows) + TileExtent(gemm.out, ir::kCols);
  int k = 256;
  while (k > 32 && kStages * lines * k * kBytes >= target.shared_bytes_per_block) k /= 2;
  return {.choices = {{1, {.k = k}}, {0.3, {.k = k / 2}}}};
}

Offer<TileReductionArgs> OfferTileReduction(const ir::Program& program, const Place& place,
                                            const Context& context) {
  const int64_t depth = Depth(program, place, context);
  const ir::Matmul& gemm = *FindGemm(program, place);
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  const int per_word = ir::PerWord(TypeOf(program, kernel, gemm.a));
  const std::optional<int> padding = TraitsOf(program, kernel, gemm).padding;
  if (WantsWarpGroups(program, place, context)) {
    return {.choices = {{1, {.k = padding.value_or(ir::kPackedLine * per_word)}}}};
  }
  if (IsSkinny(program, place, context)) return OfferSkinnyDepths(gemm, context.target);
  if (padding) return {.choices = {{0.3, {.k = 16}}, {1, {.k = 32}}}};
  if (depth <= 16) return {.choices = {{1, {.k = depth <= 8 ? 8 * per_word : 16}}}};
  // Tensor cores finish a tile so soon that its barrier needs a deep one to hide behind.
  if (gemm.instruction == "fma") {
    return {.choices = {{0.3, {.k = 8}}, {1, {.k = 16}}, {0.25, {.k = 32}}}};
  }
  return {.choices = {
              {0.6, {.k = 16 * per_word}}, {1, {.k = 32 * per_word}}, {0.2, {.k = 64 * per_word}}}};
}

Offer<> OfferWarpGroups(const ir::Program& program, const Place& place, const Context& context) {
  if (!WantsWarpGroups(program, place, context)) return {};
  return {.choices = {{1, {}}}};
}

}  // namespace

std::vector<Prior> TilingPriors() {
  return {{kTileSplitKPass, OfferTileSplitK},       {kTileBlocksPass, OfferTileBlocks},
          {kWalkBlocksPass, OfferWalkBlocks},       {kTileWarpsPass, OfferTileWarps},
          {kTileThreadsPass, OfferTileThreads},     {kTensorCoresPass, OfferTensorCores},
          {kSliceEpiloguePass, OfferSliceEpilogue}, {kSplitChainsPass, OfferSplitChains},
          {kAlignRunsPass, OfferAlignRuns},         {kTileReductionPass, OfferTileReduction},
          {kWarpGroupsPass, OfferWarpGroups}};
}

}  // namespace lora::transforms
