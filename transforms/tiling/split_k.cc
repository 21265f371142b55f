#include "transforms/tiling/split_k.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/elementwise_step.h"
#include "transforms/support/gemm.h"
#include "transforms/tiling/split_chains.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;

// The slices past the last read as zero, so that all the loads can start at once.
ir::Step AddSlices(const ir::Program& program, const std::string& name, const ir::Buffer& slices,
                   const ir::View& result) {
  const auto [rows, cols] = result.ranges;
  ElementwiseStep sum(program, name, {rows.extent, cols.extent});
  const ir::View total = sum.Let("total", 0);
  sum.For({"slice", ir::kMaxChains, ir::LoopKind::kUnrolled}, [&](const Expr& slice) {
    ir::View next = ir::WholeView(slices);
    next.ranges[kRows] = {slice * result.ranges[kRows].extent, result.ranges[kRows].extent,
                          slices.layout.Extent(kRows)};
    sum.Set(total, total + next);
  });
  sum.Set(result, total);
  return sum.Finish();
}

}  // namespace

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

  const Expr chain = Expr::Symbol("chain");
  const Expr chains = OrderField(site.matmul().order, "chains");
  const Expr rows = result.layout.Extent(kRows);
  LORA_ASSIGN_OR_RETURN(const ir::Block sum, SumChain(program, site, chain, seams));
  const ir::Buffer slices = DeclareScratch(
      program, step + "_slices", ir::Layout::RowMajor(chains * rows, result.layout.Extent(kCols)));
  ir::View slice = store->out;
  slice.buffer = slices.name;
  slice.ranges[kRows].origin = chain * rows + slice.ranges[kRows].origin;
  slice.ranges[kRows].limit = chain * rows + rows;
  const ir::Map copy = Copy(slice, store->in[0]);

  ir::For& grid = *kernel.body[0].As<ir::For>();
  const Expr block = Expr::Symbol("slice");
  body = {ir::Let{chain.name(), block % chains},
          ir::Let{std::exchange(grid.variable, block.name()), block / chains}};
  grid.extent = grid.extent * chains;
  Append(body, sum);
  body.push_back(copy);
  program.steps.insert(program.steps.begin() + (&kernel - program.steps.data()) + 1,
                       AddSlices(program, step + "_sum", slices, ir::WholeView(result)));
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
