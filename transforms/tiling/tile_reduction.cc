#include "transforms/tiling/tile_reduction.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {

namespace {

// Has `loop` sum each block of its GEMM from zero, and add it to the chain's sum.
ir::Block InBlocks(const ir::Program& program, ir::Step& kernel, ir::For loop, int k) {
  ir::Matmul& gemm = *loop.body[0].As<ir::Matmul>();
  const ir::View block = Declare(
      program, kernel,
      {gemm.order + "_block", ir::Space::kRegister, FindLocal(kernel, gemm.out.buffer)->layout});
  const ir::View sum = std::exchange(gemm.out, block);
  const ir::Map add = MapOf(sum, sum + block);
  const ir::Expr ends = ir::Equal((ir::Expr::Symbol(loop.variable) + 1) % (ir::kFmaBlock / k), 0);
  loop.body.push_back(ir::If{ends, {add, Zero(block)}});
  return {Zero(block), loop, add};
}

}  // namespace

absl::StatusOr<ir::Program> TileReduction(ir::Program program, const Place& place, int k) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Matmul gemm = site.matmul();
  if (IsTiled(gemm)) return Refusal("the reduction is already tiled");
  const GemmTraits traits = TraitsOf(program, *site.kernel, gemm);
  if (k < 1 || k % traits.depth != 0) return Refusal("k must be a multiple of ", traits.depth);
  if (traits.padding.value_or(k) % k != 0) return Refusal("k must divide ", *traits.padding);
  const bool blocked = AssumedArithmetic(program, gemm.order) == ir::kBlockedFma;
  if (blocked && ir::kFmaBlock % k != 0)
    return Refusal("k must divide a block, of ", ir::kFmaBlock);
  if (blocked && gemm.out != ir::WholeView(*FindLocal(*site.kernel, gemm.out.buffer)))
    return Refusal("a GEMM in blocks cannot be sliced");

  ir::Block tiled;
  if (!gemm.accumulate) {
    Assume(program, ir::Equal(OrderField(gemm.order, "chains"), 1));
    if (!traits.own_arithmetic) Assume(program, ir::Equal(OrderField(gemm.order, "seams"), 0));
    tiled.push_back(Zero(gemm.out));
    gemm.accumulate = true;
  }
  const ir::Expr tiles = ir::CeilDiv(gemm.a.ranges[ir::kCols].extent, k);
  Narrow(gemm.a.ranges[ir::kCols], ir::Expr::Symbol("kt"), k);
  Narrow(gemm.b.ranges[ir::kRows], ir::Expr::Symbol("kt"), k);
  const ir::For loop{"kt", tiles, ir::LoopKind::kSerial, 1, {gemm}};
  Append(tiled, blocked ? InBlocks(program, *site.kernel, loop, k) : ir::Block{loop});
  site.path.back().Replace(tiled);
  return program;
}

const PassOf<TileReductionArgs> kTileReductionPass(
    {.name = "tile_reduction",
     .phase = Phase::kMemory,
     .summary = "walk the reduction in tiles of k",
     .per_gemm = true,
     .parameters = {Number("k", &TileReductionArgs::k)}},
    [](const ir::Program& program, const Place& place, const TileReductionArgs& with,
       const ir::Target&) { return TileReduction(program, place, *with.k); });

}  // namespace lora::transforms
