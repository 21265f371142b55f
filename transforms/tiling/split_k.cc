#include "transforms/tiling/split_k.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/tiling/split_chains.h"

namespace lora::transforms {

using ir::Expr;
using ir::kCols;
using ir::kRows;

void GiveSlicesTheirBlocks(ir::Step& kernel, const Expr& count, const ir::Buffer& slices,
                           const Expr& rows) {
  const Expr slice = Expr::Symbol(kSliceVariable);
  ir::Block& body = BlockBody(kernel);
  ir::View& out = body.back().As<ir::Map>()->out;
  out.buffer = slices.name;
  out.ranges[kRows].origin = slice * rows + out.ranges[kRows].origin;
  out.ranges[kRows].limit = slice * rows + rows;

  ir::For& grid = *kernel.body[0].As<ir::For>();
  const Expr block = Expr::Symbol("slice");
  body.insert(body.begin(), {ir::Let{slice.name(), block % count},
                             ir::Let{std::exchange(grid.variable, block.name()), block / count}});
  grid.extent = grid.extent * count;
}

// The slices past the last read as zero, so that all the loads can start at once.
ir::Block AddSlices(const ir::View& total, const ir::Buffer& slices, int most) {
  const Expr slice = Expr::Symbol("slice");
  const Expr rows = total.ranges[kRows].extent;
  ir::View next = ir::WholeView(slices);
  next.ranges[kRows] = {slice * rows, rows, slices.layout.Extent(kRows)};
  return {Zero(total),
          ir::For{slice.name(), most, ir::LoopKind::kUnrolled, 1, {MapOf(total, total + next)}}};
}

absl::StatusOr<ir::Program> SplitK(ir::Program program, const std::string& step, bool seams) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  ir::Step& kernel = *site.kernel;
  ir::Block& body = BlockBody(kernel);
  const auto* store = body.back().As<ir::Map>();
  if (body.size() != 2 || !body[0].As<ir::Matmul>() || store == nullptr || !IsCopy(*store))
    return Refusal("`", step, "` does more than store one GEMM, or is already split or tiled");
  const ir::Buffer result = *ir::FindGlobal(program, store->out.buffer);
  if (ir::Is16Bit(result.type) || store->out.transposed)
    return Refusal("the result is not stored as it is summed");

  const Expr chains = OrderField(site.matmul().order, "chains");
  const Expr rows = result.layout.Extent(kRows);
  LORA_ASSIGN_OR_RETURN(ir::Block chain,
                        SumChain(program, site, Expr::Symbol(kSliceVariable), seams));
  const ir::Buffer slices = DeclareScratch(
      program, step + "_slices", ir::Layout::RowMajor(chains * rows, result.layout.Extent(kCols)));
  chain.push_back(*store);
  body = std::move(chain);
  GiveSlicesTheirBlocks(kernel, chains, slices, rows);

  ir::Step sum{.name = step + "_sum"};
  const ir::View total = Declare(
      program, sum,
      {"total", ir::Space::kRegister, ir::Layout::RowMajor(rows, result.layout.Extent(kCols))});
  sum.body = AddSlices(total, slices, ir::kMaxChains);
  sum.body.push_back(Copy(ir::WholeView(result), total));
  program.steps.insert(program.steps.begin() + (&kernel - program.steps.data()) + 1, sum);
  return program;
}

const PassOf<SplitKArgs> kSplitKPass(
    {.name = "split_k",
     .phase = Phase::kCompute,
     .summary = "give each of the reference's chains its own blocks, and add them in another step",
     .serves = Serves::kDenseSteps,
     .parameters = {Word("seams", &SplitKArgs::seams, {{"no", false}, {"yes", true}})}},
    [](const ir::Program& program, const Place& place, const SplitKArgs& with, const ir::Target&) {
      return SplitK(program, place.step, *with.seams);
    });

}  // namespace lora::transforms
