#include "transforms/tiling/tile_reduction.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> TileReduction(ir::Program program, const Place& place, int k) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Matmul gemm = site.matmul();
  if (IsTiled(gemm)) return Refusal("the reduction is already tiled");
  const GemmTraits traits = TraitsOf(program, *site.kernel, gemm);
  if (k < 1 || k % traits.depth != 0) return Refusal("k must be a multiple of ", traits.depth);
  if (traits.padding.value_or(k) % k != 0) return Refusal("k must divide ", *traits.padding);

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
  tiled.push_back(ir::For{"kt", tiles, ir::LoopKind::kSerial, 1, {gemm}});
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
