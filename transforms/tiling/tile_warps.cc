#include "transforms/tiling/tile_warps.h"

#include <algorithm>
#include <cmath>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> TileWarps(ir::Program program, const std::string& step, int m, int n) {
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  if (kernel->warps != 0) return Refusal("the warps are already chosen");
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
  ir::Layout distributed = ir::Layout::RowMajor(m, n);
  for (const int dim : {ir::kRows, ir::kCols}) distributed.dims[dim].push_back(warps[dim]);
  if (HasHeavyElements(*kernel)) {
    // No later pass chooses the lanes.
    const int along = SourceDim(program, *kernel);
    LORA_ASSIGN_OR_RETURN(const ir::Layout lanes, LanesAlong(along, m, n));
    distributed = Repeat(lanes, {{{warps[ir::kRows]}, {warps[ir::kCols]}}}, along);
  }
  LORA_RETURN_IF_ERROR(LayOutAccumulators(*kernel, [&](const ir::Layout&) { return distributed; }));
  return program;
}

const PassOf<TileWarpsArgs> kTileWarpsPass(
    {.name = "tile_warps",
     .phase = Phase::kCompute,
     .summary = "give each warp m x n elements of the block's tile",
     .serves = Serves::kDenseSteps,
     .parameters = {Number("m", &TileWarpsArgs::m), Number("n", &TileWarpsArgs::n)}},
    [](const ir::Program& program, const Place& place, const TileWarpsArgs& with,
       const ir::Target&) { return TileWarps(program, place.step, *with.m, *with.n); });

}  // namespace lora::transforms
