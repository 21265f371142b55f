#include "transforms/pipelining/pipeline.h"

#include <algorithm>
#include <utility>

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::SyncKind;

// A ring's copies, in the part that starts them and the part that must wait for their data.
struct Producer {
  ir::Block issue;
  ir::Block land;
};

absl::StatusOr<Producer> SplitCopies(const ir::Program& program, ir::Step& kernel,
                                     const ir::Block& copies, bool async) {
  Producer producer;
  for (const ir::Stmt& stmt : copies) {
    ir::Map copy = *stmt.As<ir::Map>();
    copy.async = async && CanBeAsync(program, kernel, copy);
    if (copy.async) {
      producer.issue.push_back(copy);
      continue;
    }
    LORA_ASSIGN_OR_RETURN(const ir::Layout threads, Distribute(program, kernel, copy));
    const ir::View relay = Declare(program, kernel,
                                   {copy.out.buffer + "_relay", ir::Space::kRegister, threads,
                                    TypeOf(program, kernel, copy.out)});
    producer.issue.push_back(Copy(relay, copy.in[0]));
    producer.land.push_back(Copy(copy.out, relay));
  }
  return producer;
}

// `block` as it runs for the loop's iteration `tile`, which may lie past the last.
ir::Block ForTile(const ir::Block& block, const ir::For& loop, const Expr& tile) {
  if (block.empty()) return {};
  return {ir::If{ir::Less(tile, loop.extent), ir::Substitute(block, loop.variable, tile)}};
}

}  // namespace

bool HasAsyncCopies(const ir::Target& target) {
  return target.arch >= ir::FindInstruction("cp.async.b32")->least_arch;
}

absl::StatusOr<ir::Program> Pipeline(ir::Program program, const Place& place, int stages,
                                     bool async, const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Step& kernel = *site.kernel;
  const Position* position = site.RingLoop();
  if (position == nullptr) return Refusal("needs stage_shared first");
  if (kernel.producers > 0) return Refusal("the kernel's producers already run ahead");
  if (IsForWarpGroups(site.matmul())) return Refusal("only specialise can feed a `wgmma`");
  if (!IsFed(program, kernel, site.matmul())) return Refusal("needs stage_registers first");
  if (GemmsOfRing(program, place).size() > 1)
    return Refusal("only specialise can fill tiles that GEMMs share");
  const int in_use = site.matmul().stagger > 0 ? 2 : 1;
  if (stages <= in_use) return Refusal("a pipeline has at least ", in_use + 1, " stages");
  if (FindLocal(kernel, SharedTiles(program, place)[0])->stages > in_use) {
    return Refusal("the loop is already pipelined");
  }
  ir::For loop = *position->stmt().As<ir::For>();
  const std::vector<std::string> ring = loop.body[0].As<ir::Sync>()->ring;
  const Expr tile = Expr::Symbol(loop.variable);
  const int ahead = stages - in_use;
  SetStages(kernel, loop, stages);

  // The body is: acquire, copies, commit, wait, arithmetic, release.
  const auto commit = std::find_if(loop.body.begin() + 1, loop.body.end(),
                                   [](const ir::Stmt& stmt) { return !stmt.As<ir::Map>(); });
  if (!commit->As<ir::Sync>()) return Refusal("must come before peel_edges");
  const ir::Block arithmetic(commit + 2, loop.body.end() - 1);
  LORA_ASSIGN_OR_RETURN(const Producer producer,
                        SplitCopies(program, kernel, {loop.body.begin() + 1, commit},
                                    async && HasAsyncCopies(target)));

  ir::Block whole = producer.issue;
  Append(whole, producer.land);
  ir::For fill{"stage", ahead, ir::LoopKind::kUnrolled, 1,
               ForTile(whole, loop, Expr::Symbol("stage"))};
  fill.body.push_back(ir::Sync{SyncKind::kCommit, ring});

  ir::Block body = {ir::Sync{SyncKind::kWait, ring, ahead - 1}, ir::Sync{SyncKind::kAcquire, ring}};
  Append(body, ForTile(producer.issue, loop, tile + ahead));
  Append(body, arithmetic);
  Append(body, ForTile(producer.land, loop, tile + ahead));
  Append(body, {ir::Sync{SyncKind::kCommit, ring}, ir::Sync{SyncKind::kRelease, ring}});
  loop.body = std::move(body);
  position->Replace({ir::Sync{SyncKind::kAcquire, ring}, fill, loop});
  return program;
}

const PassOf<PipelineArgs> kPipelinePass(
    {.name = "pipeline",
     .phase = Phase::kOverlap,
     .summary = "copy later tiles to shared memory while computing on this one",
     .per_gemm = true,
     .parameters = {Number("stages", &PipelineArgs::stages),
                    Word("copies", &PipelineArgs::async, {{"async", true}, {"registers", false}})}},
    [](const ir::Program& program, const Place& place, const PipelineArgs& with,
       const ir::Target& target) {
      return Pipeline(program, place, *with.stages, *with.async, target);
    });

}  // namespace lora::transforms
