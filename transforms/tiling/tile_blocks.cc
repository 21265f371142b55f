#include "transforms/tiling/tile_blocks.h"

#include <numeric>
#include <optional>
#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

using ir::Expr;

// No instruction scales its sum.
void ScaleAfterwards(ir::Step& step) {
  step.body = ir::RewriteStmts(step.body, [](ir::Stmt stmt) -> ir::Block {
    auto* matmul = stmt.As<ir::Matmul>();
    if (matmul == nullptr || matmul->scale == 1) return {stmt};
    const ir::Map scale = MapOf(matmul->out, std::exchange(matmul->scale, 1) * matmul->out);
    return {stmt, scale};
  });
}

// A GEMM accumulates in registers, wherever its result goes.
void AccumulateInRegisters(const ir::Program& program, ir::Step& step) {
  step.body = ir::RewriteStmts(step.body, [&](ir::Stmt stmt) -> ir::Block {
    auto* matmul = stmt.As<ir::Matmul>();
    if (matmul == nullptr || !IsIn(ir::Space::kGlobal, program, step, matmul->out)) return {stmt};
    const ir::View result = matmul->out;
    const ir::Layout layout = ir::LayoutOf(*ir::FindGlobal(program, result.buffer), result);
    matmul->out = Declare(program, step, {matmul->order + "_acc", ir::Space::kRegister, layout});
    return {stmt, Copy(result, matmul->out)};
  });
}

// The axis stays whole, and each of a block's `lines` gets a warp. Lines that lie side by side in
// memory share one, so that its loads fill their sectors.
void TileLines(const ir::Program& program, ir::Step& step, int axis, int lines) {
  step.warps = SourceDim(program, step) == axis ? lines : lines / std::gcd(lines, 8);
  const Expr blocks = ir::CeilDiv(ResultOf(step).ranges[1 - axis].extent, lines);
  ir::ForEachView(step.body, [&](ir::View& view) {
    Narrow(view.ranges[1 - axis], Expr::Symbol("block"), lines);
  });
  NarrowCoordinates(step.body, 1 - axis, Expr::Symbol("block"), lines);
  step.body = {ir::For{"block", blocks, ir::LoopKind::kBlocks, 1, step.body}};
  step.executor = ir::Executor::kKernel;
}

}  // namespace

absl::StatusOr<ir::Program> TileBlocks(ir::Program program, const std::string& step, int m, int n) {
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindOpenStep(program, step));
  if (m < 1 || n < 1) return Refusal("a tile cannot be empty");
  if (const std::optional<int> axis = ReducedAxis(program, *kernel)) {
    const int lines = axis == ir::kCols ? m : n;
    if (lines > 32) return Refusal("a block has at most 32 lines of a reduction");
    TileLines(program, *kernel, *axis, lines);
    return program;
  }
  if (HasHeavyElements(*kernel)) ShrinkTile(m, n, /*most=*/1024);
  const auto [rows, cols] = ResultOf(*kernel).ranges;
  if (m % rows.run != 0 || n % cols.run != 0)
    return Refusal("a tile must hold whole runs of ", rows.run, " x ", cols.run);
  bool straddles = false;
  ir::ForEach<ir::Map>(kernel->body, [&](const ir::Map& map) {
    if (const std::optional<int> axis = AxisOfCells(program, map)) {
      const ir::Layout cells = LayoutOf(*ir::FindGlobal(program, map.out.buffer), map.out);
      straddles |= (axis == ir::kRows ? m : n) % cells.CellExtent(*axis) != 0;
    }
    for (const ir::View& view : map.in) {
      for (const auto& [extent, run] :
           {std::pair{m, view.ranges[0].run}, {n, view.ranges[1].run}}) {
        straddles |= extent % run != 0 && run % extent != 0;
      }
    }
  });
  if (straddles)
    return Refusal("a tile of ", m, " x ", n,
                   " would straddle the runs of an input, or the cells of a reduction");
  AccumulateInRegisters(program, *kernel);
  ScaleAfterwards(*kernel);

  for (ir::Buffer& buffer : kernel->buffers) buffer.layout = ir::Layout::RowMajor(m, n);
  const auto block = [](int dim) { return Expr::Symbol(dim == ir::kRows ? "bm" : "bn"); };
  const auto narrow = [&](ir::View& view, int dim) {
    const int extent = dim == ir::kRows ? m : n;
    if (IsIn(ir::Space::kGlobal, program, *kernel, view)) {
      const std::optional<Expr> given = view.ranges[dim].limit;
      Narrow(view.ranges[dim], block(dim), extent);
      // One address is inside its buffer, however far the tile overhangs.
      if (SharesAddress(*ir::FindGlobal(program, view.buffer), view, dim))
        view.ranges[dim].limit = given;
    } else {
      view.ranges[dim].extent = extent;
    }
  };
  for (int dim : {ir::kRows, ir::kCols}) {
    ir::ForEach<ir::Matmul>(kernel->body, [&](ir::Matmul& matmul) {
      for (ir::View* result : Results(matmul)) narrow(*result, dim);
      narrow(dim == ir::kRows ? matmul.a : matmul.b, dim);
    });
    ir::ForEach<ir::Map>(kernel->body, [&](ir::Map& map) {
      if (AxisOfCells(program, map) == dim) {  // Its limit keeps the overhang out of the last cell.
        Narrow(map.out.ranges[dim], block(dim), dim == ir::kRows ? m : n);
      } else {
        narrow(map.out, dim);
      }
      for (ir::View& view : map.in) narrow(view, dim);
    });
    if (auto* mask = kernel->body[0].As<ir::Mask>()) {
      narrow(mask->view, dim);
      if (!SharesAddress(*ir::FindGlobal(program, mask->view.buffer), mask->view, dim)) {
        return Refusal("a tile of ", m, " x ", n, " would straddle the cells of `",
                       mask->view.buffer, "`");
      }
    }
  }

  NarrowCoordinates(kernel->body, ir::kRows, Expr::Symbol("bm"), m);
  NarrowCoordinates(kernel->body, ir::kCols, Expr::Symbol("bn"), n);

  if (auto* compact = ir::FindFirst<ir::Compact>(kernel->body)) {
    const Expr cell =
        ir::FindGlobal(program, compact->overflow.buffer)->layout.dims[ir::kRows][0].extent;
    if (cell != m) return Refusal("a repair lists whole cells, of ", ToString(cell), " rows");
    for (int dim : {ir::kRows, ir::kCols}) {
      narrow(compact->marks, dim);
      narrow(compact->overflow, dim);
    }
  }

  ir::For across{"bn", ir::CeilDiv(cols.extent, n), ir::LoopKind::kBlocks, 1,
                 std::move(kernel->body)};
  kernel->body = {ir::For{"bm", ir::CeilDiv(rows.extent, m), ir::LoopKind::kBlocks, 1, {across}}};
  kernel->executor = ir::Executor::kKernel;
  return program;
}

const PassOf<TileBlocksArgs> kTileBlocksPass(
    {.name = "tile_blocks",
     .phase = Phase::kBlocks,
     .summary = "make the step a kernel, with an m x n tile of the output for each block",
     .parameters = {Number("m", &TileBlocksArgs::m), Number("n", &TileBlocksArgs::n)}},
    [](const ir::Program& program, const Place& place, const TileBlocksArgs& with,
       const ir::Target&) { return TileBlocks(program, place.step, *with.m, *with.n); });

}  // namespace lora::transforms
