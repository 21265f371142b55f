#include "transforms/tiling/split_chains.h"

#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using ir::Expr;

// Each thread keeps its own elements, a vector at a time beside its neighbours'. So the accesses
// need no barrier and no guard, and are aligned and side by side whatever the sizes.
ir::Layout InMemory(ir::Layout registers, int threads) {
  const std::optional<int> along = registers.ContiguousDim();
  const int64_t vector = along ? std::gcd<int64_t>(ExtentOf(registers.dims[*along][0]), 4) : 1;
  for (auto& modes : registers.dims) {
    for (ir::Mode& mode : modes) {
      const int64_t stride = *mode.stride.constant();
      if (mode.axis == ir::Axis::kLane) mode.stride = stride * vector;
      if (mode.axis == ir::Axis::kWarp) mode.stride = stride * vector * ir::kWarpSize;
      if (mode.axis == ir::Axis::kOffset && stride >= vector) mode.stride = stride * threads;
      mode.axis = ir::Axis::kOffset;
    }
  }
  return registers;
}

// A place in global scratch for every tile of the GEMM.
ir::View ScratchTile(ir::Program& program, const ir::Step& kernel, const ir::Matmul& gemm,
                     ir::Buffer total) {
  const ir::View& block_tile = FindGemm(program, {kernel.name})->out;
  std::array<ir::Range, 2> ranges = {gemm.a.ranges[ir::kRows], gemm.b.ranges[ir::kCols]};
  Expr stride = total.layout.Span();
  for (int dim : {ir::kCols, ir::kRows}) {
    const int64_t extent = TileExtent(block_tile, dim);
    const ir::View& operand = dim == ir::kRows ? gemm.a : gemm.b;
    const Expr size = ir::LayoutOf(*ir::FindGlobal(program, operand.buffer), operand).Extent(dim);
    const Expr tiles = ir::CeilDiv(size, extent) * (extent / TileExtent(gemm.out, dim));
    total.layout.dims[dim].push_back({tiles, stride});
    stride = tiles * stride;
    ranges[dim].limit.reset();
  }
  return {DeclareScratch(program, total.name, total.layout).name, ranges};
}

ir::View MakeTotal(ir::Program& program, ir::Step& kernel, const ir::Matmul& gemm,
                   ir::Space space) {
  ir::Buffer total{gemm.order + "_total", space, FindLocal(kernel, gemm.out.buffer)->layout};
  if (space != ir::Space::kRegister) total.layout = InMemory(total.layout, ir::Threads(kernel));
  return space == ir::Space::kGlobal ? ScratchTile(program, kernel, gemm, total)
                                     : Declare(program, kernel, total);
}

// Continues the accumulator from the order's `from`th bound to its `to`th.
ir::Block Run(ir::Matmul gemm, const Expr& from, const Expr& to) {
  const std::string bounds = OrderField(gemm.order, "bounds").name();
  const Expr start = Expr::Symbol(gemm.order + "_start");
  const Expr end = Expr::Symbol(gemm.order + "_end");
  const auto bound = [&](const Expr& index) { return ChainBound(gemm, Expr::Load(bounds, index)); };
  gemm.a.ranges[ir::kCols] = gemm.b.ranges[ir::kRows] = {start, end - start};
  gemm.accumulate = true;
  return {ir::Let{start.name(), bound(from)}, ir::Let{end.name(), bound(to)}, gemm};
}

}  // namespace

absl::StatusOr<ir::Block> SumChain(ir::Program& program, const Site& site, const Expr& chain,
                                   bool seams) {
  const ir::Matmul& gemm = site.matmul();
  LORA_RETURN_IF_ERROR(RequireLanes(program, *site.kernel, gemm));
  if (gemm.accumulate) return Refusal("the GEMM is already split or tiled");
  const bool has_seams = !TraitsOf(program, *site.kernel, gemm).own_arithmetic;
  if (seams && !has_seams) return Refusal("a split GEMM follows no seams");

  ir::Block body = {Zero(gemm.out)};
  if (seams) {
    const Expr bound = chain * 2 + Expr::Symbol("part");
    body.push_back(ir::For{"part", 2, ir::LoopKind::kSerial, 1, Run(gemm, bound, bound + 1)});
  } else {
    if (has_seams) Assume(program, ir::Equal(OrderField(gemm.order, "seams"), 0));
    Append(body, Run(gemm, chain * 2, chain * 2 + 2));
  }
  return body;
}

absl::StatusOr<ir::Program> SplitChains(ir::Program program, const Place& place, ir::Space total,
                                        bool seams) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the edit moves the original.
  const ir::Matmul gemm = site.matmul();
  const Expr chain = Expr::Symbol("chain");
  const Expr chains = OrderField(gemm.order, "chains");
  LORA_ASSIGN_OR_RETURN(ir::Block body, SumChain(program, site, chain, seams));
  if (IsRepair(*site.kernel) && total != ir::Space::kRegister) {
    return Refusal("a repair keeps its total in registers");
  }
  const ir::View finished = MakeTotal(program, *site.kernel, gemm, total);
  body.push_back(ir::If{ir::Less(0, chain), {MapOf(gemm.out, finished + gemm.out)}});
  // A plain copy would pin the accumulator to the aligned registers that vector stores need, where
  // it shares banks with its operands all through the main loop.
  body.push_back(ir::If{ir::Less(chain + 1, chains), {MapOf(finished, gemm.out + 0)}});
  site.path.back().Replace(
      {ir::For{chain.name(), chains, ir::LoopKind::kSerial, 1, std::move(body)}});
  return program;
}

const PassOf<SplitChainsArgs> kSplitChainsPass(
    {.name = "split_chains",
     .phase = Phase::kCompute,
     .summary = "follow the reference's chains, keeping the finished ones in total",
     .per_gemm = true,
     .parameters = {Word("total", &SplitChainsArgs::total,
                         {{"global", ir::Space::kGlobal},
                          {"shared", ir::Space::kShared},
                          {"registers", ir::Space::kRegister}}),
                    Word("seams", &SplitChainsArgs::seams, {{"no", false}, {"yes", true}})}},
    [](const ir::Program& program, const Place& place, const SplitChainsArgs& with,
       const ir::Target&) { return SplitChains(program, place, *with.total, *with.seams); });

}  // namespace lora::transforms
