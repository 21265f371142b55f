#include "transforms/pipelining/defer_wait.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> DeferWait(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  const Position* position = site.RingLoop();
  if (position == nullptr ||
      ir::FindFirst<ir::Await>(position->stmt().As<ir::For>()->body) == nullptr) {
    return Refusal("needs warp_groups first, and a GEMM that is not split");
  }
  const ir::Buffer& a = *FindLocal(*site.kernel, site.matmul().a.buffer);
  if (a.space == ir::Space::kRegister)
    return Refusal("the next tile of a would overwrite registers that are being read");
  if (a.stages == 1) return Refusal("needs specialise first");

  ir::For loop = *position->stmt().As<ir::For>();
  ir::Await& await = *ir::FindFirst<ir::Await>(loop.body);
  if (await.pending > 0) return Refusal("the wait is already deferred");
  const ir::Await last = await;
  const ir::Stmt release = loop.body.back();
  await.pending = 1;
  loop.body.back() = ir::If{ir::Less(0, ir::Expr::Symbol(loop.variable)), {release}};
  position->Replace({loop, last, ir::If{ir::Less(0, loop.extent), {release}}});
  return program;
}

const PassOf<> kDeferWaitPass(
    {.name = "defer_wait",
     .phase = Phase::kOverlap,
     .summary = "keep one wgmma in flight while the next tile's starts (sm_90a)",
     .per_gemm = true},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return DeferWait(program, place);
    });

}  // namespace lora::transforms
