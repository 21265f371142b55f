#include "transforms/pipelining/persist.h"

#include <algorithm>
#include <utility>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Persist(ir::Program program, const std::string& step, int blocks) {
  using ir::Expr;
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  ir::For tiles = *kernel->body[0].As<ir::For>();
  const auto* inner = ir::FindFirst<ir::For>(tiles.body);
  if (inner != nullptr && inner->kind == ir::LoopKind::kWaves) {
    return Refusal("the blocks are already persistent");
  }
  if (ir::Grid(*kernel).size() > 1) return Refusal("needs walk_blocks first");
  if (ReducedAxis(program, *kernel)) return Refusal("a reduction along an axis has no tiles");
  if (blocks < 1) return Refusal("a kernel needs at least one block");
  if (kernel->warps == 0) return Refusal("needs tile_warps first");

  ir::Block body;
  const auto mask = std::find_if(tiles.body.begin(), tiles.body.end(),
                                 [](const ir::Stmt& stmt) { return stmt.As<ir::Mask>(); });
  if (mask != tiles.body.end()) {
    ir::View flag = mask->As<ir::Mask>()->view;
    for (const int dim : {ir::kRows, ir::kCols}) {
      if (!ir::FindGlobal(program, flag.buffer)->layout.IsBroadcast(dim)) {
        return Refusal("`", flag.buffer,
                       "` masks single tiles, which a persistent block cannot skip");
      }
      flag.ranges[dim].origin = 0;
    }
    body.push_back(ir::Mask{flag});
    tiles.body.erase(mask);
  }

  const Expr first = Expr::Symbol("first_block");
  const Expr wave = Expr::Symbol("wave");
  tiles.body.insert(tiles.body.begin(), ir::Let{tiles.variable, first + wave * blocks});
  body.push_back(ir::For{wave.name(), ir::CeilDiv(tiles.extent - first, blocks),
                         ir::LoopKind::kWaves, 1, std::move(tiles.body)});
  kernel->body = {ir::For{first.name(), ir::Min(tiles.extent, blocks), ir::LoopKind::kBlocks, 1,
                          std::move(body)}};
  return program;
}

const PassOf<PersistArgs> kPersistPass(
    {.name = "persist",
     .phase = Phase::kOverlap,
     .summary = "keep so many blocks, each of which takes tile after tile",
     .serves = Serves::kDenseSteps,
     .parameters = {Number("blocks", &PersistArgs::blocks)}},
    [](const ir::Program& program, const Place& place, const PersistArgs& with, const ir::Target&) {
      return Persist(program, place.step, *with.blocks);
    });

}  // namespace lora::transforms
