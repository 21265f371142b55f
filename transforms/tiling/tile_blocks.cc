#include "transforms/tiling/tile_blocks.h"

#include <cmath>
#include <optional>
#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

using ir::Expr;

ir::Map Scale(const ir::View& tile, float factor) {
  int exponent = 0;
  float significand = std::frexp(factor, &exponent);
  for (; significand != std::trunc(significand); --exponent) significand *= 2;
  return {.function = "scale",
          .out = tile,
          .in = {tile},
          .scalars = {static_cast<int64_t>(significand), exponent}};
}

// No instruction scales its sum.
void ScaleAfterwards(ir::Step& step) {
  step.body = ir::RewriteStmts(step.body, [](ir::Stmt stmt) -> ir::Block {
    auto* matmul = stmt.As<ir::Matmul>();
    if (matmul == nullptr || matmul->scale == 1) return {stmt};
    const ir::Map scale = Scale(matmul->out, std::exchange(matmul->scale, 1));
    return {stmt, scale};
  });
}

// A product accumulates in registers, wherever its result goes.
void AccumulateInRegisters(const ir::Program& program, ir::Step& step) {
  step.body = ir::RewriteStmts(step.body, [&](ir::Stmt stmt) -> ir::Block {
    auto* matmul = stmt.As<ir::Matmul>();
    if (matmul == nullptr || !IsIn(ir::Space::kGlobal, program, step, matmul->out)) return {stmt};
    const ir::View result = matmul->out;
    const ir::Layout layout = ir::FindGlobal(program, result.buffer)->layout;
    matmul->out = Declare(program, step, {matmul->order + "_acc", ir::Space::kRegister, layout});
    return {stmt, Copy(result, matmul->out)};
  });
}

// A step without a product only moves memory, and any fair tile does that well.
Offer OfferMapTiles(const ir::Program& program, const ir::Step& step, const Context& context) {
  const auto tile = [](double weight, int m, int n) {
    return Offer::Option{weight, {{"m", m}, {"n", n}}};
  };
  const auto [rows, cols] = ResultOf(step).ranges;
  if (HasHeavyElements(step)) {
    // Each element is a loop of its own, so there are few, and they want many small blocks.
    if (rows.extent == 1) return {0, {tile(1, 1, 64)}};
    if (HoldsAlways(ir::LessEqual(cols.extent, 256), context)) return {0, {tile(1, 8, 8)}};
    if (SourceDim(program, step) == ir::kRows) return {0, {tile(1, 32, 8)}};
    return {0, {tile(1, 4, 64)}};
  }
  if (HoldsAlways(ir::LessEqual(rows.extent, 32), context)) return {0, {tile(1, 32, 32)}};
  if (HoldsAlways(ir::LessEqual(cols.extent, 64), context)) return {0, {tile(1, 8, 32)}};
  // The more of a reduction a thread does itself, the fewer atomic updates it makes.
  const ir::Map& last = *step.body.back().As<ir::Map>();
  const ir::Layout out = ir::LayoutOf(*ir::FindGlobal(program, last.out.buffer), last.out);
  if (!last.reduce) {
    // A thread that loads several elements for each that it stores soon runs out of registers.
    if (out.ContiguousDim() == ir::kRows)
      return {0, {tile(1, 16, 128), tile(0.4, 32, 64), tile(0.2, 32, 128)}};
    return {0, {tile(1, 8, 256), tile(0.4, 32, 128), tile(0.4, 32, 64)}};
  }
  if (out.IsBroadcast(ir::kRows)) {
    return {0, {tile(1, 256, 32), tile(0.4, 256, 64), tile(0.3, 128, 32)}};
  }
  return {0, {tile(1, 32, 256), tile(0.3, 32, 128)}};
}

// Two warp groups, each with all the sums that its registers hold.
Offer OfferGroupTiles(const ir::Matmul& product) {
  const auto tile = [](double weight, int m, int n) {
    return Offer::Option{weight, {{"m", m}, {"n", n}}};
  };
  if (!product.energy) return {0, {tile(1, 128, 256), tile(0.3, 256, 128), tile(0.1, 128, 128)}};
  const std::string& sums = ir::FindInstruction(product.instruction)->sums;
  return {0, {tile(1, 128, FindWarpGroupRow(sums, 128) != nullptr ? 128 : 64)}};
}

// Whole rows, so that a is read once, and so few that most SMs get a block.
Offer OfferThinTiles(const ir::Matmul& product, const Context& context) {
  const int n = HoldsAlways(ir::LessEqual(product.out.ranges[ir::kCols].extent, 16), context)
                    ? 16
                    : kThinColumns;
  Offer offer;
  for (const int m : {16, 32, 64}) {
    const Expr blocks = ir::CeilDiv(product.out.ranges[ir::kRows].extent, m);
    const double own_share = static_cast<double>(m) / (m + n);  // Every block reads all of b.
    offer.options.push_back(
        {std::pow(WaveEfficiency(blocks, context) * own_share, 4), {{"m", m}, {"n", n}}});
  }
  return offer;
}

Offer OfferTiles(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  if (step.executor != ir::Executor::kOpen) return {};
  const ir::Matmul* product = FindProduct(program, place);
  if (product == nullptr) return OfferMapTiles(program, step, context);
  // Loading the operands' tiles is most of a repair's time, and wide ones are loaded least often.
  if (ir::FindFirst<ir::Compact>(step.body)) {
    return {0, {{1, {{"m", 256}, {"n", 256}}}, {0.15, {{"m", 256}, {"n", 128}}}}};
  }
  if (IsThin(program, place, context)) return OfferThinTiles(*product, context);
  if (WantsWarpGroups(program, place, context)) return OfferGroupTiles(*product);
  const int tiles_in_registers = product->energy ? 2 : 1;
  const auto [rows, cols] = ResultOf(step).ranges;
  Offer offer;
  for (const int m : {32, 64, 128, 256}) {
    for (const int n : {32, 64, 128, 256}) {
      if (m * n * tiles_in_registers > ir::kRegistersPerSm / 2) continue;
      const Expr blocks = ir::CeilDiv(rows.extent, m) * ir::CeilDiv(cols.extent, n);
      // A block that fills an SM leaves it idle during its barriers and its epilogue.
      const double alone = m * n * tiles_in_registers > ir::kRegistersPerSm / 4 ? 0.3 : 1;
      const double load_cost = UsesTensorCores(program, place, context) ? 40 : 16;
      const double computing =
          ReuseWeight(m, n, load_cost) * alone * std::pow(WaveEfficiency(blocks, context), 12);
      // Moving memory wants long rows, and many blocks on an SM.
      const double moving =
          (n >= m ? 1.0 : 0.3) * std::pow(0.4, std::abs(std::log2(m * n / 4096.0)));
      offer.options.push_back(
          {IsDeep(program, place, context) ? computing : moving, {{"m", m}, {"n", n}}});
    }
  }
  return offer;
}

}  // namespace

absl::StatusOr<ir::Program> TileBlocks(ir::Program program, const std::string& step, int m, int n) {
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindOpenStep(program, step));
  if (m < 1 || n < 1) return Refusal("a tile cannot be empty");
  if (HasHeavyElements(*kernel)) ShrinkTile(m, n, /*most=*/1024);
  const auto [rows, cols] = ResultOf(*kernel).ranges;
  if (m % rows.run != 0 || n % cols.run != 0)
    return Refusal("a tile must hold whole runs of ", rows.run, " x ", cols.run);
  bool straddles = false;
  ir::ForEach<ir::Map>(kernel->body, [&](const ir::Map& map) {
    for (const ir::View& view : map.in) {
      for (const auto& [extent, run] :
           {std::pair{m, view.ranges[0].run}, {n, view.ranges[1].run}}) {
        straddles |= extent % run != 0 && run % extent != 0;
      }
    }
  });
  if (straddles) return Refusal("a tile of ", m, " x ", n, " would straddle the runs of an input");
  AccumulateInRegisters(program, *kernel);
  ScaleAfterwards(*kernel);

  for (ir::Buffer& buffer : kernel->buffers) buffer.layout = ir::Layout::RowMajor(m, n);
  const auto narrow = [&](ir::View& view, int dim) {
    const int extent = dim == ir::kRows ? m : n;
    if (IsIn(ir::Space::kGlobal, program, *kernel, view)) {
      const std::optional<Expr> given = view.ranges[dim].limit;
      Narrow(view.ranges[dim], Expr::Symbol(dim == ir::kRows ? "bm" : "bn"), extent);
      // One address is inside its buffer, however far the tile overhangs.
      if (SharesAddress(*ir::FindGlobal(program, view.buffer), view, dim))
        view.ranges[dim].limit = given;
    } else {
      view.ranges[dim].extent = extent;
    }
  };
  for (int dim : {ir::kRows, ir::kCols}) {
    ir::ForEach<ir::Matmul>(kernel->body, [&](ir::Matmul& matmul) {
      narrow(matmul.out, dim);
      if (matmul.energy) narrow(*matmul.energy, dim);
      narrow(dim == ir::kRows ? matmul.a : matmul.b, dim);
    });
    ir::ForEach<ir::Map>(kernel->body, [&](ir::Map& map) {
      narrow(map.out, dim);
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

  if (auto* compact = ir::FindFirst<ir::Compact>(kernel->body)) {
    const Expr cell =
        ir::FindGlobal(program, compact->crowded.buffer)->layout.dims[ir::kRows][0].extent;
    if (cell != m) return Refusal("a repair lists whole cells, of ", ToString(cell), " rows");
    for (int dim : {ir::kRows, ir::kCols}) {
      narrow(compact->marks, dim);
      narrow(compact->crowded, dim);
    }
  }

  ir::For across{"bn", ir::CeilDiv(cols.extent, n), ir::LoopKind::kBlocks, 1,
                 std::move(kernel->body)};
  kernel->body = {ir::For{"bm", ir::CeilDiv(rows.extent, m), ir::LoopKind::kBlocks, 1, {across}}};
  kernel->executor = ir::Executor::kKernel;
  return program;
}

Pass TileBlocksPass() {
  return {
      .name = "tile_blocks",
      .phase = Phase::kBlocks,
      .summary = "make the step a kernel, with an m x n tile of the output for each block",
      .parameters = {{"m", "128"}, {"n", "128"}},
      .offer = OfferTiles,
      .apply = [](const ir::Program& program, const Place& place, const Arguments& with, auto&&) {
        return TileBlocks(program, place.step, with.at("m"), with.at("n"));
      }};
}

}  // namespace lora::transforms
