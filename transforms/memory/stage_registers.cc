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

}  // namespace

absl::StatusOr<ir::Program> StageRegisters(ir::Program program, const Place& place, int k) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Step& kernel = *site.kernel;
  ir::Matmul gemm = site.matmul();
  const int64_t depth = TileExtent(gemm.a, ir::kCols);
  LORA_RETURN_IF_ERROR(RequireLanes(program, *site.kernel, gemm));
  if (IsListed(kernel, gemm)) return Refusal("a repair gathers its own operands");
  if (!gemm.accumulate || depth == 0) return Refusal("needs tile_reduction first");
  if (IsIn(ir::Space::kRegister, program, kernel, gemm.a))
    return Refusal("the operands are already in registers");
  const ir::Instruction& instruction = *ir::FindInstruction(gemm.instruction);
  if (instruction.threads == ir::kWarpGroupSize) {
    return Refusal(instruction.name, " reads its operands from shared memory");
  }
  const ir::ElementType type = TypeOf(program, kernel, gemm.a);
  const int64_t step = InstructionDepth(program, kernel, gemm);
  if (k == 0) k = static_cast<int>(step);
  if (k % step != 0 || depth % k != 0) {
    return Refusal("k must be a multiple of ", step, " that divides the tile's ", depth);
  }

  const ir::Layout accumulator = FindLocal(kernel, gemm.out.buffer)->layout;
  const ir::Arithmetic arithmetic = AssumedArithmetic(program, gemm.order);
  const bool rounds = NeedsRounding(arithmetic) && !TraitsOf(program, kernel, gemm).own_arithmetic;
  ir::Block body;
  ir::Block roundings;
  for (int kept : {ir::kRows, ir::kCols}) {
    ir::View& operand = kept == ir::kRows ? gemm.a : gemm.b;
    ir::View source = operand;
    Narrow(source.ranges[1 - kept], ir::Expr::Symbol("kk"), k);
    const ir::Layout layout =
        OperandLayout(accumulator, FragmentOf(instruction, 1 + kept, type), kept, k,
                      ir::LayoutOf(*ir::FindBuffer(program, kernel, source.buffer), source));
    const std::string name = gemm.order + (kept == ir::kRows ? "_a" : "_b");
    operand = Declare(program, kernel,
                      {name, ir::Space::kRegister, layout, TypeOf(program, kernel, source)});
    body.push_back(Copy(operand, source));
    if (rounds && !IsRounded(arithmetic, program, kernel, source.buffer)) {
      roundings.push_back(MapOf(operand, Rounded(operand, arithmetic)));
    }
  }
  Append(body, roundings);
  body.push_back(gemm);
  site.path.back().Replace({ir::For{"kk", depth / k, ir::LoopKind::kSerial, 1, body}});
  return program;
}

const PassOf<StageRegistersArgs> kStageRegistersPass(
    {.name = "stage_registers",
     .phase = Phase::kMemory,
     .summary = "load the operands to registers, k terms at a time (0: the instruction's)",
     .per_gemm = true,
     .parameters = {Number("k", &StageRegistersArgs::k)}},
    [](const ir::Program& program, const Place& place, const StageRegistersArgs& with,
       const ir::Target&) { return StageRegisters(program, place, *with.k); });

}  // namespace lora::transforms
