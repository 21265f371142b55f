#include "transforms/memory/stage_registers.h"

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

// `kept` is the dimension that the operand shares with the accumulator. Slots follow the source's
// contiguous dimension, so that vectors can fill them.
ir::Layout OperandLayout(const ir::Layout& accumulator, const ir::Layout& atom, int kept, int64_t k,
                         const ir::Layout& source) {
  std::array<std::vector<ir::Mode>, 2> outer;
  outer[kept] = Beyond(accumulator.dims[kept], *atom.Extent(kept).constant());
  outer[1 - kept] = {{k / *atom.Extent(1 - kept).constant(), 0}};
  return Repeat(atom, outer, source.ContiguousDim().value_or(kept));
}

struct Staging {
  ir::Block loads;
  ir::Block roundings;
};

// Points the GEMM's a or b, whichever shares `kept` with the accumulator, at registers that hold
// the `index`th `k` terms.
void Stage(const ir::Program& program, ir::Step& kernel, ir::Matmul& gemm, int kept,
           const ir::Expr& index, int64_t k, Staging& staging) {
  ir::View& operand = kept == ir::kRows ? gemm.a : gemm.b;
  ir::View source = operand;
  Narrow(source.ranges[1 - kept], index, k);
  const ir::ElementType type = TypeOf(program, kernel, source);
  const ir::Layout layout =
      OperandLayout(FindLocal(kernel, gemm.out.buffer)->layout,
                    FragmentOf(*ir::FindInstruction(gemm.instruction), 1 + kept, type), kept, k,
                    ir::LayoutOf(*ir::FindBuffer(program, kernel, source.buffer), source));
  operand =
      Declare(program, kernel,
              {gemm.order + (kept == ir::kRows ? "_a" : "_b"), ir::Space::kRegister, layout, type});
  staging.loads.push_back(Copy(operand, source));
  if (LacksRounding(program, kernel, gemm, source)) {
    staging.roundings.push_back(
        MapOf(operand, Rounded(operand, AssumedArithmetic(program, gemm.order))));
  }
}

}  // namespace

absl::StatusOr<ir::Program> StageRegisters(ir::Program program, const Place& place, int k) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Step& kernel = *site.kernel;
  ir::Matmul gemm = site.matmul();
  const int64_t depth = TileExtent(gemm.a, ir::kCols);
  LORA_RETURN_IF_ERROR(RequireLanes(program, kernel, gemm));
  if (!IsTiled(gemm)) return Refusal("needs tile_reduction first");
  if (IsIn(ir::Space::kRegister, program, kernel, gemm.a))
    return Refusal("the operands are already in registers");

  Staging staging;
  const bool by_groups = IsForWarpGroups(gemm);
  if (by_groups) {
    if (k != 0) return Refusal("a `wgmma` takes a whole tile of a at a time");
    if (FindLocal(kernel, gemm.a.buffer)->stages > 1) return Refusal("must come before specialise");
    gemm.instruction =
        ir::FindWgmma(TraitsOf(program, kernel, gemm).factor, TileExtent(gemm.out, ir::kCols),
                      *ContiguousDim(program, kernel, gemm.b), /*a_along=*/std::nullopt)
            ->name;
    Stage(program, kernel, gemm, ir::kRows, 0, depth, staging);
  } else {
    const int step = InstructionDepth(program, kernel, gemm);
    if (k == 0) k = step;
    if (k % step != 0 || depth % k != 0) {
      return Refusal("k must be a multiple of ", step, " that divides the tile's ", depth);
    }
    for (int kept : {ir::kRows, ir::kCols})
      Stage(program, kernel, gemm, kept, ir::Expr::Symbol("kk"), k, staging);
  }
  ir::Block body = staging.loads;
  Append(body, staging.roundings);
  body.push_back(gemm);
  if (!by_groups) body = {ir::For{"kk", depth / k, ir::LoopKind::kSerial, 1, body}};
  site.path.back().Replace(body);
  return program;
}

const PassOf<StageRegistersArgs> kStageRegistersPass(
    {.name = "stage_registers",
     .phase = Phase::kMemory,
     .summary = "load the operands to registers, k terms at a time (0: the instruction's)",
     .per_gemm = true,
     .serves = Serves::kDenseSteps,
     .parameters = {Number("k", &StageRegistersArgs::k)}},
    [](const ir::Program& program, const Place& place, const StageRegistersArgs& with,
       const ir::Target&) { return StageRegisters(program, place, *with.k); });

}  // namespace lora::transforms
