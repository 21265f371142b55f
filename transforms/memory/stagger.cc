#include "transforms/memory/stagger.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Stagger(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Step& kernel = *site.kernel;
  ir::Matmul& gemm = site.matmul();
  const Position* position = site.RingLoop();
  if (HasPanels(kernel)) return Refusal("the lanes of an MMA cannot be at different k");
  if (position == nullptr) return Refusal("needs stage_shared first");
  if (gemm.stagger > 0) return Refusal("the lanes are already staggered");
  if (FindLocal(kernel, gemm.a.buffer)->stages > 1) return Refusal("must come before pipeline");
  ir::For& loop = *position->stmt().As<ir::For>();
  const auto* copy = loop.body[1].As<ir::Map>();
  if (copy == nullptr) return Refusal("must come before peel_edges");
  if (!copy->in[0].ranges[ir::kCols].limit) return Refusal("no tile of zeros follows the last");
  if (TileExtent(gemm.a, ir::kCols) != ir::kBanks || gemm.a.width == 1) {
    return Refusal("needs a tile of ", ir::kBanks, " terms that is read in vectors");
  }

  gemm.stagger = gemm.a.width;
  loop.extent = loop.extent + 1;
  ir::Block staggered = {loop.body[0]};
  for (const std::string& name : loop.body[0].As<ir::Sync>()->ring) {
    staggered.push_back(Zero(ir::WholeView(*FindLocal(kernel, name))));
  }
  SetStages(kernel, loop, 2);
  staggered.push_back(loop);
  position->Replace(std::move(staggered));
  return program;
}

const PassOf<> kStaggerPass(
    {.name = "stagger",
     .phase = Phase::kCopies,
     .summary = "run a repair's lanes at different k, against bank conflicts",
     .per_gemm = true,
     .serves = Serves::kRepairs},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return Stagger(program, place);
    });

}  // namespace lora::transforms
