#include "transforms/tiling/walk_blocks.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> WalkBlocks(ir::Program program, const std::string& step, int rows) {
  using ir::Expr;
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  const ir::For& down = *kernel->body[0].As<ir::For>();
  const auto* across = down.body[0].As<ir::For>();
  if (across == nullptr || across->kind != ir::LoopKind::kBlocks)
    return Refusal("the walk is already chosen");
  if (rows < 1) return Refusal("a group cannot be empty");

  const Expr block = Expr::Symbol("block");
  const Expr group_top = Expr::Symbol("group_top");
  const Expr group_rows = Expr::Symbol("group_rows");
  const Expr in_group = Expr::Symbol("in_group");
  ir::Block body = {
      ir::Let{group_top.name(), block / (across->extent * rows) * rows},
      ir::Let{group_rows.name(), ir::Min(down.extent - group_top, rows)},
      ir::Let{in_group.name(), block % (across->extent * rows)},
      ir::Let{down.variable, group_top + in_group % group_rows},
      ir::Let{across->variable, in_group / group_rows},
  };
  Append(body, across->body);
  kernel->body = {ir::For{block.name(), down.extent * across->extent, ir::LoopKind::kBlocks, 1,
                          std::move(body)}};
  return program;
}

const PassOf<WalkBlocksArgs> kWalkBlocksPass(
    {.name = "walk_blocks",
     .phase = Phase::kBlocks,
     .summary = "walk the tiles in groups of so many tile rows, for reuse in L2",
     .parameters = {Number("rows", &WalkBlocksArgs::rows)}},
    [](const ir::Program& program, const Place& place, const WalkBlocksArgs& with,
       const ir::Target&) { return WalkBlocks(program, place.step, *with.rows); });

}  // namespace lora::transforms
