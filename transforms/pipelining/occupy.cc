#include "transforms/pipelining/occupy.h"

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Occupy(ir::Program program, const std::string& step, int blocks) {
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  if (kernel->warps == 0) return Refusal("needs tile_warps first");
  if (blocks < 1) return Refusal("an SM must hold at least one block");
  kernel->resident_blocks = blocks;
  return program;
}

const PassOf<OccupyArgs> kOccupyPass(
    {.name = "occupy",
     .phase = Phase::kOverlap,
     .summary = "limit registers so that an SM holds so many blocks",
     .parameters = {Number("blocks", &OccupyArgs::blocks)}},
    [](const ir::Program& program, const Place& place, const OccupyArgs& with, const ir::Target&) {
      return Occupy(program, place.step, *with.blocks);
    });

}  // namespace lora::transforms
