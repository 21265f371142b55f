#include "transforms/tiling/tile_reduction.h"

#include "ir/numerics/arithmetic.h"
#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// One block on an SM has to keep enough bytes on their way to hide the latency of DRAM.
Offer OfferThinDepths(const ir::Matmul& product, const ir::Target& target) {
  constexpr int kStages = 4;
  constexpr int kBytes = 2;
  const int64_t lines = TileExtent(product.out, ir::kRows) + TileExtent(product.out, ir::kCols);
  int k = 256;
  while (k > 32 && kStages * lines * k * kBytes >= target.shared_bytes_per_block) k /= 2;
  return {0, {{1, {{"k", k}}}, {0.3, {{"k", k / 2}}}}};
}

Offer OfferDepths(const ir::Program& program, const Place& place, const Context& context) {
  const int64_t depth = Depth(program, place, context);
  const ir::Matmul& product = *FindProduct(program, place);
  const int per_word = ir::PerWord(TypeOf(program, *ir::FindStep(program, place.step), product.a));
  if (WantsWarpGroups(program, place, context)) {
    const auto line = static_cast<int>(PackedLine(*ir::FindInstruction(product.instruction)));
    return {0, {{1, {{"k", line * per_word}}}}};
  }
  if (IsThin(program, place, context)) return OfferThinDepths(product, context.target);
  if (product.energy) return {0, {{0.3, {{"k", 16}}}, {1, {{"k", 32}}}}};
  if (depth <= 16) return {0, {{1, {{"k", depth <= 8 ? 8 * per_word : 16}}}}};
  // Only a tile of 32 can be staggered, and a GeForce card has no room for three of those.
  if (IsListed(*ir::FindStep(program, place.step), product)) {
    return {0, {{context.target.IsGeForce() ? 3 : 0.05, {{"k", 16}}}, {1, {{"k", 32}}}}};
  }
  // Tensor cores finish a tile so soon that its barrier needs a deep one to hide behind.
  if (product.instruction == "fma") {
    return {0, {{0.3, {{"k", 8}}}, {1, {{"k", 16}}}, {0.25, {{"k", 32}}}}};
  }
  return {
      0,
      {{0.6, {{"k", 16 * per_word}}}, {1, {{"k", 32 * per_word}}}, {0.2, {{"k", 64 * per_word}}}}};
}

}  // namespace

absl::StatusOr<ir::Program> TileReduction(ir::Program program, const Place& place, int k) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Matmul product = site.matmul();
  if (product.accumulate && TileExtent(product.a, ir::kCols) != 0)
    return Refusal("the reduction is already tiled");
  // Any other would move the boundaries of tensor-core steps.
  const int64_t step =
      product.energy ? InstructionDepth(*ir::FindInstruction(product.instruction))
                     : ir::kTensorCoreDepth * ir::PerWord(TypeOf(program, *site.kernel, product.a));
  if (k < 1 || k % step != 0) return Refusal("k must be a multiple of ", step);
  // Steps of zeros after the last line would add to the energy.
  const int64_t line = product.energy ? PackedLine(*ir::FindInstruction(product.instruction)) : k;
  if (line % k != 0) return Refusal("k must divide ", line);

  ir::Block tiled;
  if (!product.accumulate) {
    Assume(program, ir::Equal(OrderField(product.order, "chains"), 1));
    if (!product.energy) Assume(program, ir::Equal(OrderField(product.order, "seams"), 0));
    tiled.push_back(ir::Map{"zero", product.out});
    product.accumulate = true;
  }
  const ir::Expr tiles = ir::CeilDiv(product.a.ranges[ir::kCols].extent, k);
  Narrow(product.a.ranges[ir::kCols], ir::Expr::Symbol("kt"), k);
  Narrow(product.b.ranges[ir::kRows], ir::Expr::Symbol("kt"), k);
  tiled.push_back(ir::For{"kt", tiles, ir::LoopKind::kSerial, 1, {product}});
  site.path.back().Replace(tiled);
  return program;
}

Pass TileReductionPass() {
  return {.name = "tile_reduction",
          .phase = Phase::kMemory,
          .summary = "walk the reduction in tiles of k",
          .per_product = true,
          .parameters = {{"k", "16"}},
          .offer = OfferDepths,
          .apply = [](const ir::Program& program, const Place& place, const Arguments& with,
                      auto&&) { return TileReduction(program, place, with.at("k")); }};
}

}  // namespace lora::transforms
