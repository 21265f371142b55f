#include "transforms/precision/promote.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Promote(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Step& kernel = *site.kernel;
  ir::Matmul& gemm = site.matmul();
  if (gemm.split) return Refusal("a split GEMM promotes its own sums");
  if (site.StepLoop() == nullptr) return Refusal("needs stage_registers first, of both operands");
  const ir::Buffer total = *FindLocal(kernel, gemm.out.buffer);
  if (gemm.out != ir::WholeView(total)) return Refusal("the GEMM is computed in slices");

  const ir::View part =
      Declare(program, kernel, {gemm.order + "_part", ir::Space::kRegister, total.layout});
  const ir::View sum = std::exchange(gemm.out, part);
  const Position& steps = *site.StepLoop();
  steps.Replace({Zero(part), steps.stmt(), MapOf(sum, sum + part)});
  return program;
}

const PassOf<> kPromotePass(
    {.name = "promote",
     .phase = Phase::kMemory,
     .summary = "sum each tile of the reduction from zero, and add it to the total",
     .per_gemm = true,
     .preserves_bits = false},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return Promote(program, place);
    });

}  // namespace lora::transforms
