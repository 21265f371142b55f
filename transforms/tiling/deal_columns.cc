#include "transforms/tiling/deal_columns.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> DealColumns(ir::Program program, const std::string& step,
                                        int together) {
  using ir::Axis;
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  const auto* compact = ir::FindFirst<ir::Compact>(kernel->body);
  if (HasPanels(*kernel)) return Refusal("a repair for tensor cores takes deal_panels");
  if (kernel->warps != 0) return Refusal("the warps are already chosen");
  const int slots = compact->slots;
  const int64_t rows = TileExtent(compact->marks, ir::kRows);
  const int64_t cols = TileExtent(compact->marks, ir::kCols);
  if (together < 1 || slots % together != 0) {
    return Refusal(together, " does not divide the ", slots, " slots");
  }
  if (cols % ir::kWarpSize != 0) return Refusal(cols, " columns do not make whole warps");

  kernel->warps = static_cast<int>(cols / ir::kWarpSize);
  ir::Layout distributed;
  distributed.dims[ir::kRows] = {
      {rows / slots, 1, Axis::kListed}, {together, 1}, {slots / together, together}};
  distributed.dims[ir::kCols] = {{ir::kWarpSize, 1, Axis::kLane}, {kernel->warps, 1, Axis::kWarp}};
  LORA_RETURN_IF_ERROR(LayOutAccumulators(*kernel, [&](const ir::Layout&) { return distributed; }));
  ir::ForEach<ir::Matmul>(kernel->body, [&](ir::Matmul& matmul) {
    matmul.instruction = "fma";
    AssumeArithmetic(program, matmul.order, ir::kFma);
  });
  return program;
}

const PassOf<DealColumnsArgs> kDealColumnsPass(
    {.name = "deal_columns",
     .phase = Phase::kCompute,
     .summary = "give each thread of a repair one column, and so many of its marks together",
     .serves = Serves::kRepairs,
     .parameters = {Number("together", &DealColumnsArgs::together)}},
    [](const ir::Program& program, const Place& place, const DealColumnsArgs& with,
       const ir::Target&) { return DealColumns(program, place.step, *with.together); });

}  // namespace lora::transforms
