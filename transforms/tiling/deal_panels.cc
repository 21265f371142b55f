#include "transforms/tiling/deal_panels.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> DealPanels(ir::Program program, const std::string& step) {
  using ir::Axis;
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  if (!HasPanels(*kernel)) return Refusal("a repair by FMAs takes deal_columns");
  if (kernel->warps != 0) return Refusal("the warps are already chosen");
  const ir::Compact& compact = *ir::FindFirst<ir::Compact>(kernel->body);
  const int64_t rows = TileExtent(compact.marks, ir::kRows);
  const int64_t cols = TileExtent(compact.marks, ir::kCols);
  if (cols % compact.panel != 0)
    return Refusal(cols, " columns do not make whole panels of ", compact.panel);

  kernel->warps = static_cast<int>(cols / compact.panel);
  ir::Layout distributed;
  distributed.dims[ir::kRows] = {{rows / compact.slots, 1, Axis::kListed},
                                 {compact.slots, compact.panel},
                                 {1, kernel->warps, Axis::kWarp}};
  distributed.dims[ir::kCols] = {{compact.panel, 1}, {kernel->warps, 1, Axis::kWarp}};
  LORA_RETURN_IF_ERROR(LayOutAccumulators(*kernel, [&](const ir::Layout&) { return distributed; }));
  return program;
}

const PassOf<> kDealPanelsPass(
    {.name = "deal_panels",
     .phase = Phase::kCompute,
     .summary = "give each warp of a repair for tensor cores one panel of columns",
     .serves = Serves::kRepairs},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return DealPanels(program, place.step);
    });

}  // namespace lora::transforms
