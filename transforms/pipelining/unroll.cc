#include "transforms/pipelining/unroll.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Unroll(ir::Program program, const Place& place, int factor) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  if (site.StepLoop() == nullptr) return Refusal("needs stage_registers first, of both operands");
  ir::For& loop = *site.StepLoop()->stmt().As<ir::For>();
  if (loop.kind == ir::LoopKind::kUnrolled || loop.unroll > 1) {
    return Refusal("`", loop.variable, "` is already unrolled");
  }
  const int64_t steps = *loop.extent.constant();
  if (factor == 0) {
    loop.kind = ir::LoopKind::kUnrolled;
  } else if (factor > 1 && factor < steps) {
    loop.unroll = factor;
  } else {
    return Refusal("`", loop.variable, "` has ", steps, " steps; a factor lies between 1 and that");
  }
  return program;
}

const PassOf<UnrollArgs> kUnrollPass({.name = "unroll",
                                      .phase = Phase::kOverlap,
                                      .summary = "unroll the steps of a tile by factor (0: wholly)",
                                      .per_gemm = true,
                                      .parameters = {Number("factor", &UnrollArgs::factor)}},
                                     [](const ir::Program& program, const Place& place,
                                        const UnrollArgs& with, const ir::Target&) {
                                       return Unroll(program, place, *with.factor);
                                     });

}  // namespace lora::transforms
