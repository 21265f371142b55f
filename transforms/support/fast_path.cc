#include "transforms/support/fast_path.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<FastPath> FindFastPath(ir::Program& program, const std::string& exact) {
  FastPath path{};
  LORA_ASSIGN_OR_RETURN(path.exact, FindAnyStep(program, exact));
  const auto* mask = ir::FindFirst<ir::Mask>(path.exact->body);
  if (mask == nullptr) return Refusal("needs split_precision first");
  for (ir::Step& step : program.steps) {
    if (step.executor == ir::Executor::kKernel && !step.fixed)
      return Refusal("must come before tile_blocks");
    ir::ForEach<ir::Map>(step.body, [&](ir::Map& map) {
      if (map.out.buffer != mask->view.buffer) return;
      if (IsZero(map)) path.clear = &step;
      if (!map.reduce || Gemms(step).empty() || &map != step.body.back().As<ir::Map>()) return;
      path.fast = &step;
      path.report = &map;
    });
  }
  if (path.fast == nullptr || path.clear == nullptr || path.exact < path.fast) {
    return Refusal("`", exact, "` does not stand right behind a fast path");
  }
  if (ir::FindFirst<ir::Matmul>(path.exact->body)->packed) {
    return Refusal("must come before pack_operands");
  }
  const ir::Matmul& gemm = *ir::FindFirst<ir::Matmul>(path.fast->body);
  for (ir::Step& step : program.steps) {
    if (step.fixed) continue;
    const std::string& result = ResultOf(step).buffer;
    if (result == gemm.a.buffer || result == gemm.b.buffer) path.packs.push_back(&step);
  }
  return path;
}

ir::Buffer DeclareCleared(ir::Program& program, const FastPath& path, const std::string& wanted,
                          ir::Layout layout) {
  ir::Buffer buffer = DeclareScratch(program, wanted, std::move(layout));
  path.clear->body.push_back(Zero(ir::WholeView(buffer)));
  return buffer;
}

void MaskWhole(ir::Step& step, const ir::Buffer& flag) {
  step.body.insert(step.body.begin(), ir::Mask{Over(flag, ShapeOf(ResultOf(step)))});
}

ir::Layout CellLayout(const ir::Coordinates& shape, std::array<int, 2> cell) {
  const ir::Expr down = ir::CeilDiv(shape[ir::kRows], cell[ir::kRows]);
  const ir::Expr across = ir::CeilDiv(shape[ir::kCols], cell[ir::kCols]);
  ir::Layout layout = ir::Layout::RowMajor(down, across);
  for (const int dim : {ir::kRows, ir::kCols}) {
    if (cell[dim] > 1) layout.dims[dim].insert(layout.dims[dim].begin(), {cell[dim], 0});
  }
  return layout;
}

ir::View EachCell(const ir::Buffer& cells) {
  ir::View view{cells.name};
  for (int dim : {ir::kRows, ir::kCols}) {
    view.ranges[dim] = {.extent = cells.layout.dims[dim].back().extent,
                        .step = static_cast<int>(cells.layout.CellExtent(dim))};
  }
  return view;
}

}  // namespace lora::transforms
