#include "transforms/lowering/expand.h"

#include <algorithm>
#include <utility>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/lowering/gather.h"
#include "transforms/lowering/groups.h"
#include "transforms/lowering/listed.h"
#include "transforms/lowering/maps.h"
#include "transforms/lowering/mma.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Expr;
using ir::Operand;
using ir::View;

// Reductions of the same tile load it once. The compiler would not merge their guarded loads.
absl::Status ShareLoads(const ir::Program& program, ir::Step& kernel) {
  Block& body = BlockBody(kernel);
  const auto first = std::ranges::adjacent_find(body, [&](const ir::Stmt& a, const ir::Stmt& b) {
    const auto* x = a.As<ir::Map>();
    const auto* y = b.As<ir::Map>();
    return x != nullptr && y != nullptr && x->reduce && y->reduce && x->in.size() == 1 &&
           x->in == y->in && IsIn(ir::Space::kGlobal, program, kernel, x->in[0]);
  });
  if (first == body.end()) return absl::OkStatus();
  LORA_ASSIGN_OR_RETURN(ir::Layout threads, Distribute(program, kernel, *first->As<ir::Map>()));
  const View tile = Declare(program, kernel, {"tile", ir::Space::kRegister, std::move(threads)});
  const ir::Map load = Copy(tile, first->As<ir::Map>()->in[0]);
  first[0].As<ir::Map>()->in = first[1].As<ir::Map>()->in = {tile};
  body.insert(first, load);
  return absl::OkStatus();
}

// Replaces the `Guard` of `block`, if it has one, and all that follows it by what `lower` makes of
// the two.
template <typename Guard, typename Lower>
void LowerGuard(Block& block, const Lower& lower) {
  const auto guard = std::find_if(block.begin(), block.end(),
                                  [](const ir::Stmt& stmt) { return stmt.As<Guard>(); });
  if (guard == block.end()) return;
  const Block lowered = lower(*guard->template As<Guard>(), Block(guard + 1, block.end()));
  block.erase(guard, block.end());
  Append(block, lowered);
}

}  // namespace

absl::StatusOr<ir::Step> Expand(const ir::Program& program, ir::Step kernel) {
  absl::Status status = ShareLoads(program, kernel);
  Block expanded = ir::RewriteStmts(BlockBody(kernel), [&](const ir::Stmt& stmt) -> Block {
    if (const auto* matmul = stmt.As<ir::Matmul>()) {
      if (IsForWarpGroups(*matmul)) return ExpandGroupMatmul(kernel, *matmul);
      return IsRepair(kernel) ? ExpandListedMatmul(program, kernel, *matmul)
                              : ExpandMatmul(program, kernel, *matmul);
    }
    if (const auto* await = stmt.As<ir::Await>()) return ExpandAwait(kernel, *await);
    const auto* map = stmt.As<ir::Map>();
    if (map == nullptr) return {stmt};
    absl::StatusOr<Block> calls = ExpandMap(program, kernel, *map);
    status.Update(calls.status());
    return std::move(calls).value_or(Block{});
  });
  LORA_RETURN_IF_ERROR(status);

  LowerGuard<ir::Compact>(expanded, [&](const ir::Compact& compact, const Block& rest) {
    return ExpandCompact(program, kernel, compact, rest);
  });
  LowerGuard<ir::Mask>(expanded, [&](const ir::Mask& mask, const Block& rest) {
    const Operand cell =
        AddressAt(*ir::FindGlobal(program, mask.view.buffer), mask.view, {}).operand;
    return Block{ir::If{Expr::Load(cell.buffer, cell.index), rest, {}, ir::BranchKind::kMask}};
  });

  const Expr thread = Expr::Symbol(kThreadVariable);
  Block body = {ir::Let{kWarpVariable, thread / ir::kWarpSize},
                ir::Let{kLaneVariable, thread % ir::kWarpSize}};
  Append(body, expanded);
  BlockBody(kernel) = {
      ir::For{thread.name(), ir::Threads(kernel), ir::LoopKind::kThreads, 1, std::move(body)}};
  return kernel;
}

}  // namespace lora::transforms
