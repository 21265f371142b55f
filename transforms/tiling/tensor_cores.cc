#include "transforms/tiling/tensor_cores.h"

#include <array>

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

absl::StatusOr<ir::Layout> DistributeToFragments(ir::Layout accumulator, const ir::Layout& atom) {
  if (accumulator.IsListed()) {
    // A fragment's rows are neighbours in the list.
    std::vector<ir::Mode>& rows = accumulator.dims[ir::kRows];
    const ir::Mode listed = rows.front();
    rows.erase(rows.begin());
    LORA_ASSIGN_OR_RETURN(ir::Layout layout, DistributeToFragments(accumulator, atom));
    layout.dims[ir::kRows].insert(layout.dims[ir::kRows].begin(), listed);
    return layout;
  }
  LORA_ASSIGN_OR_RETURN(const auto tiling, FindWarpTiling(accumulator));
  std::array<std::vector<ir::Mode>, 2> outer;
  for (int dim : {ir::kRows, ir::kCols}) {
    const int64_t extent = *atom.Extent(dim).constant();
    if (tiling[dim].extent % extent != 0) {
      return Refusal("the warp's ", tiling[dim].extent, dim == ir::kRows ? " rows" : " columns",
                     " are not a multiple of the instruction's ", extent);
    }
    outer[dim] = {tiling[dim].warps, {tiling[dim].extent / extent, 0}};
  }
  return Repeat(atom, outer, ir::kCols);
}

}  // namespace

absl::StatusOr<ir::Program> UseTensorCores(ir::Program program, const std::string& step,
                                           ir::Arithmetic first, ir::Arithmetic rest,
                                           const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  const ir::Instruction& mma = ir::MmaSync(ir::Factor::kTf32);
  if (target.arch < mma.least_arch) return Refusal(target.Name(), " has no TF32 tensor cores");
  if (HasPanels(*site.kernel) && site.kernel->warps == 0) return Refusal("needs deal_panels first");
  LORA_RETURN_IF_ERROR(LayOutAccumulators(*site.kernel, [&](const ir::Layout& layout) {
    return DistributeToFragments(layout, *mma.operands[0].fragment);
  }));
  ir::ForEach<ir::Matmul>(site.kernel->body, [&](ir::Matmul& matmul) {
    const GemmTraits traits = TraitsOf(program, *site.kernel, matmul);
    matmul.instruction = ir::MmaSync(traits.factor).name;
    if (traits.own_arithmetic) return;
    if (traits.factor != ir::Factor::kTf32)
      return AssumeArithmetic(program, matmul.order, ir::k16Bit);
    const ir::Arithmetic arithmetic = &matmul == &site.matmul() ? first : rest;
    if (arithmetic == ir::kFma) matmul.instruction = "fma";
    AssumeArithmetic(program, matmul.order, arithmetic);
  });
  return program;
}

const PassOf<TensorCoresArgs> kTensorCoresPass(
    {.name = "tensor_cores",
     .phase = Phase::kCompute,
     .summary = "compute by mma.sync; for fp32 operands, rest is the later GEMMs' arithmetic",
     .parameters =
         {Word("rounding", &TensorCoresArgs::rounding,
               {{"even", ir::kTf32Even}, {"away", ir::kTf32Away}, {"truncate", ir::kTf32Truncate}}),
          Word("rest", &TensorCoresArgs::rest,
               {{"even", ir::kTf32Even},
                {"away", ir::kTf32Away},
                {"truncate", ir::kTf32Truncate},
                {"fma", ir::kFma},
                {"same", TensorCoresArgs::kSame}})}},
    [](const ir::Program& program, const Place& place, const TensorCoresArgs& with,
       const ir::Target& target) {
      const ir::Arithmetic rest =
          *with.rest == TensorCoresArgs::kSame ? *with.rounding : *with.rest;
      return UseTensorCores(program, place.step, *with.rounding, rest, target);
    });

}  // namespace lora::transforms
