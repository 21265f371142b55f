#include "transforms/load_matrices.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/estimates.h"

namespace lora::transforms {
namespace {

constexpr int kWords = 4;  // In a row of one matrix, and matrices in one load.

bool HoldsMatrices(const ir::Layout& registers, int along) {
  return !registers.dims[along].empty() && !registers.dims[1 - along].empty() &&
         registers.dims[along][0] == ir::Mode{kWords, 1, ir::Axis::kLane} &&
         registers.dims[1 - along][0] == ir::Mode{8, kWords, ir::Axis::kLane} &&
         registers.Count(ir::Axis::kOffset) % kWords == 0;
}

Offer OfferMatrices(const ir::Program& program, const Place& place, const Context& context) {
  if (Depth(program, place, context) <= 16) return {};
  return {0.15, {{1, {}}}};
}

}  // namespace

absl::StatusOr<ir::Program> LoadMatrices(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Step& kernel = *site.kernel;
  if (!IsIn(ir::Space::kRegister, program, kernel, site.matmul().a))
    return Refusal("needs stage_registers first");
  bool found = false;
  for (ir::Stmt& stmt : *site.path.back().block) {
    auto* load = stmt.As<ir::Map>();
    if (load == nullptr || !IsIn(ir::Space::kShared, program, kernel, load->in[0])) continue;
    const ir::Buffer& tile = *FindLocal(kernel, load->in[0].buffer);
    if (tile.stages > 1) return Refusal("must come before pipeline");
    if (!HoldsMatrices(FindLocal(kernel, load->out.buffer)->layout,
                       tile.layout.ContiguousDim().value_or(ir::kCols)))
      continue;
    load->instruction = "ldmatrix.x4";
    load->in[0].width = kWords;
    found = true;
  }
  if (!found)
    return Refusal("no tensor-core operand comes from a shared tile that is contiguous along k");
  return program;
}

Pass LoadMatricesPass() {
  return {.name = "load_matrices",
          .phase = Phase::kCopies,
          .summary = "load tensor-core operands from shared memory by ldmatrix",
          .per_product = true,
          .offer = OfferMatrices,
          .apply = [](const ir::Program& program, const Place& place, auto&&...) {
            return LoadMatrices(program, place);
          }};
}

}  // namespace lora::transforms
