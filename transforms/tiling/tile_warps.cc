#include "transforms/tiling/tile_warps.h"

#include <algorithm>
#include <cmath>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

// The tile of the first operation's output.
std::array<int64_t, 2> BlockTile(const ir::Step& kernel) {
  std::array<int64_t, 2> tile{};
  ir::ForEachView(kernel.body, [&](const ir::View& view) {
    if (tile[0] == 0) tile = {TileExtent(view, ir::kRows), TileExtent(view, ir::kCols)};
  });
  return tile;
}

// Every element has many tiles in registers, so a thread takes one.
Offer OfferFewElements(int64_t rows, int64_t cols, int along) {
  const auto tile = [](double weight, int m, int n) {
    return Offer::Option{weight, {{"m", m}, {"n", n}}};
  };
  if (rows == 1) return {0, {tile(1, 1, 32)}};
  if (rows * cols <= 64) return {0, {tile(1, 8, 4)}};
  // Eight threads fill a sector as they load, and the other four half of one as they store.
  return {0, {along == ir::kRows ? tile(1, 8, 4) : tile(1, 1, 32)}};
}

Offer OfferTiles(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  const auto [rows, cols] = BlockTile(step);
  if (FindProduct(program, place) == nullptr) {
    if (HasHeavyElements(step)) return OfferFewElements(rows, cols, SourceDim(program, step));
    // Only the number of warps matters.
    Offer offer{0, {{1, {{"m", cols == 32 && rows < 32 ? 8 : 32}, {"n", 32}}}}};
    if (rows >= 128) offer.options.push_back({1.5, {{"m", 128}, {"n", 32}}});
    if (cols >= 64)
      offer.options.push_back({rows * cols <= 2048 ? 1.5 : 0.3, {{"m", 16}, {"n", 32}}});
    if (rows * cols <= 2048 && cols >= 64)
      offer.options.push_back({rows <= 16 ? 2.0 : 1.0, {{"m", 8}, {"n", 32}}});
    return offer;
  }
  if (IsThin(program, place, context)) {
    // The more warps, the sooner a tile's copies are under way.
    return {0, {{1, {{"m", 16}, {"n", 8}}}, {0.3, {{"m", 16}, {"n", 16}}}}};
  }
  if (WantsWarpGroups(program, place, context)) {
    const auto slab = [&, cols = cols](double weight, int m) {
      return Offer::Option{weight, {{"m", m}, {"n", static_cast<int>(cols)}}};
    };
    return rows > 128 ? Offer{0, {slab(1, 32), slab(0.3, 16)}} : Offer{0, {slab(1, 16)}};
  }
  Offer offer;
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
      offer.options.push_back({weight * filled, {{"m", m}, {"n", n}}});
    }
  }
  return offer;
}

}  // namespace

absl::StatusOr<ir::Program> TileWarps(ir::Program program, const std::string& step, int m, int n) {
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  if (kernel->warps != 0) return Refusal("the warps are already chosen");
  if (ir::FindFirst<ir::Compact>(kernel->body)) return Refusal("a repair needs deal_columns");
  const auto [rows, cols] = BlockTile(*kernel);
  if (HasHeavyElements(*kernel)) {
    // Beyond one vector of elements, a thread spills, and nvcc takes many minutes over its loops.
    m = std::min(m, static_cast<int>(rows));
    n = std::min(n, static_cast<int>(cols));
    ShrinkTile(m, n, /*most=*/128);
  }
  if (m < 1 || n < 1 || rows % m != 0 || cols % n != 0) {
    return Refusal(m, " x ", n, " does not divide the block's tile of ", rows, " x ", cols);
  }
  kernel->warps = static_cast<int>(rows / m * (cols / n));

  const std::array<ir::Mode, 2> warps = {
      {{rows / m, cols / n, ir::Axis::kWarp}, {cols / n, 1, ir::Axis::kWarp}}};
  ir::Layout dealt = ir::Layout::RowMajor(m, n);
  for (const int dim : {ir::kRows, ir::kCols}) dealt.dims[dim].push_back(warps[dim]);
  if (HasHeavyElements(*kernel)) {
    // No later pass chooses the lanes.
    const int along = SourceDim(program, *kernel);
    LORA_ASSIGN_OR_RETURN(const ir::Layout lanes, LanesAlong(along, m, n));
    dealt = Repeat(lanes, {{{warps[ir::kRows]}, {warps[ir::kCols]}}}, along);
  }
  LORA_RETURN_IF_ERROR(LayOutAccumulators(*kernel, [&](const ir::Layout&) { return dealt; }));
  return program;
}

Pass TileWarpsPass() {
  return {
      .name = "tile_warps",
      .phase = Phase::kCompute,
      .summary = "give each warp m x n elements of the block's tile",
      .parameters = {{"m", "32"}, {"n", "64"}},
      .offer = OfferTiles,
      .apply = [](const ir::Program& program, const Place& place, const Arguments& with, auto&&) {
        return TileWarps(program, place.step, with.at("m"), with.at("n"));
      }};
}

}  // namespace lora::transforms
