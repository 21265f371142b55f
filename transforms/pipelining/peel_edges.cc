#include "transforms/pipelining/peel_edges.h"

#include <algorithm>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/simplify.h"

namespace lora::transforms {
namespace {

bool IsGuardedCopy(const ir::Stmt& stmt) {
  const auto* map = stmt.As<ir::Map>();
  if (map == nullptr || map->in.empty() || !map->instruction.empty()) return false;
  return map->in[0].ranges[ir::kRows].limit || map->in[0].ranges[ir::kCols].limit;
}

ir::If WithInnerVersion(const ir::Block& copies) {
  ir::If versions{1, copies, copies};
  std::vector<ir::Expr> tests;
  ir::ForEachView(versions.then, [&](ir::View& view) {
    for (ir::Range& range : view.ranges) {
      if (!range.limit) continue;
      const ir::Expr inside = ir::LessEqual(Simplify(range.origin + range.extent), *range.limit);
      if (std::count(tests.begin(), tests.end(), inside) == 0) tests.push_back(inside);
      range.limit.reset();
    }
  });
  for (const ir::Expr& test : tests) versions.condition = ir::And(versions.condition, test);
  return versions;
}

// Versions the first run of guarded copies, in `block` or under a condition there.
bool PeelFirstRun(ir::Block& block) {
  const auto first = std::find_if(block.begin(), block.end(), IsGuardedCopy);
  if (first == block.end()) {
    return std::any_of(block.begin(), block.end(), [](ir::Stmt& stmt) {
      return stmt.As<ir::If>() != nullptr && PeelFirstRun(stmt.As<ir::If>()->then);
    });
  }
  const auto last = std::find_if_not(first, block.end(), IsGuardedCopy);
  const ir::If versions = WithInnerVersion({first, last});
  block.insert(block.erase(first, last), versions);
  return true;
}

}  // namespace

absl::StatusOr<ir::Program> PeelEdges(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  const Position* position = site.RingLoop();
  if (position == nullptr) return Refusal("needs stage_shared first");
  if (!PeelFirstRun(position->stmt().As<ir::For>()->body))
    return Refusal("the edges are already peeled");
  return program;
}

const PassOf<> kPeelEdgesPass(
    {.name = "peel_edges",
     .phase = Phase::kOverlap,
     .summary = "copy tiles that lie wholly inside their matrices without guards",
     .per_gemm = true},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return PeelEdges(program, place);
    });

}  // namespace lora::transforms
