#include "transforms/lowering/roles.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "ir/launch.h"
#include "ir/ops/instruction.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/lowering/boxes.h"
#include "transforms/lowering/groups.h"
#include "transforms/lowering/resources.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Call;
using ir::Expr;
using ir::SyncKind;

constexpr char kFull[] = "full";
constexpr char kEmpty[] = "empty";
constexpr char kStages[] = "kStages";
constexpr char kStageBytes[] = "kStageBytes";

// Whether threads load from the ring themselves, rather than only through `wgmma`.
bool ThreadsRead(const ir::Step& kernel, const std::set<std::string>& ring) {
  bool found = false;
  ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
    for (const ir::View& view : map.in) found |= ring.contains(view.buffer);
  });
  ir::ForEach<ir::Matmul>(kernel.body, [&](const ir::Matmul& gemm) {
    if (IsForWarpGroups(gemm)) return;
    found |= ring.contains(gemm.a.buffer) || ring.contains(gemm.b.buffer);
  });
  return found;
}

// One use of the ring: how many came before it, and where it lies.
struct Use {
  Expr iteration;
  Expr stage;

  Expr Lap() const { return iteration / Expr::Symbol(kStages); }
};

class Roles {
 public:
  Roles(const ir::Program& program, ir::Step& kernel)
      : program_(program),
        kernel_(kernel),
        ring_(ProducedRing(kernel)),
        stages_(FindLocal(kernel, *ring_.begin())->stages),
        tma_(UsesTma(kernel)),
        fenced_(tma_ && ThreadsRead(kernel, ring_)) {
    for (const char* name : {kFull, kEmpty}) {
      kernel.buffers.push_back({.name = name,
                                .space = ir::Space::kShared,
                                .layout = ir::Layout::RowMajor(stages_, ir::kMbarrierWords),
                                .byte_offset = ir::SharedBytes(kernel)});
    }
  }

  Block Assign(const Block& body) {
    const Expr thread = Expr::Symbol(kThreadVariable);
    const int consumer_threads = kernel_.warps * ir::kWarpSize;
    Block producers = Part(body, /*producers=*/true);
    if (tma_) producers = {ir::If{ir::Equal(thread, consumer_threads), std::move(producers)}};
    Block consumers = WithPingPong(kernel_, Part(body, /*producers=*/false));
    const RegisterShares shares = ShareRegisters(kernel_);
    if (shares.consumer > shares.at_launch) {
      producers.insert(producers.begin(), CallWith("registers.give", {shares.producer}));
      consumers.insert(consumers.begin(), CallWith("registers.take", {shares.consumer}));
    }

    const Expr stage = Expr::Symbol("stage");
    const int fillers = tma_ ? 1 : kernel_.producers * ir::kWarpSize;
    const int releasers = tma_ ? kernel_.warps : consumer_threads;
    Block block = {ir::Let{kStages, stages_}, ir::Let{kStageBytes, StageBytes()},
                   ir::If{ir::Equal(thread, 0),
                          Unrolled(stage, stages_,
                                   {Call{"mbarrier.init", {At(kFull, stage), {"", fillers}}},
                                    Call{"mbarrier.init", {At(kEmpty, stage), {"", releasers}}}})},
                   Call{"fence.async"}, Call{"barrier"}};
    for (const std::string& counter : counters_)
      block.push_back(ir::AssignOf({counter, 0}, ir::Uint(0)));
    block.push_back(ir::If{ir::LessEqual(kernel_.warps, Expr::Symbol(kWarpVariable)),
                           std::move(producers), std::move(consumers), ir::BranchKind::kRoles});
    return block;
  }

 private:
  // The statements of one side, inside the loops and conditions that still hold any.
  Block Part(const Block& block, bool producers) {
    Block part;
    for (ir::Stmt stmt : block) {
      if (auto* loop = stmt.As<ir::For>()) {
        loop->body = Part(loop->body, producers);
        if (!loop->body.empty()) part.push_back(std::move(stmt));
      } else if (auto* branch = stmt.As<ir::If>()) {
        branch->then = Part(branch->then, producers);
        branch->otherwise = Part(branch->otherwise, producers);
        if (!branch->then.empty() || !branch->otherwise.empty()) part.push_back(std::move(stmt));
      } else if (stmt.As<ir::Let>()) {
        part.push_back(std::move(stmt));
      } else if (IsProducers(stmt) == producers) {
        Append(part,
               stmt.As<ir::Sync>() ? Signal(stmt.As<ir::Sync>()->kind) : AtPresentStage(stmt));
      }
    }
    while (!part.empty() && part.back().As<ir::Let>()) part.pop_back();
    return part;
  }

  static bool IsProducers(const ir::Stmt& stmt) {
    if (const auto* sync = stmt.As<ir::Sync>()) {
      return sync->kind == SyncKind::kAcquire || sync->kind == SyncKind::kCommit;
    }
    return stmt.As<ir::Map>() != nullptr && stmt.As<ir::Map>()->async;
  }

  Block Signal(SyncKind kind) {
    Block block;
    if (kind == SyncKind::kAcquire) {
      const Use fill = Count("acquired", "fill", block);
      present_ = fill.stage;
      // The phase before a new mbarrier's first counts as ended.
      block.push_back(Call{"mbarrier.wait", {At(kEmpty, present_), {"", (fill.Lap() + 1) % 2}}});
      if (tma_)
        block.push_back(
            Call{"mbarrier.expect", {At(kFull, present_), {"", Expr::Symbol(kStageBytes)}}});
    } else if (kind == SyncKind::kCommit) {
      if (tma_) return {};
      // racecheck reports races if `cp.async.mbarrier.arrive` stands in for these, so each thread
      // waits and arrives by itself. The wait costs a repair nothing, since its ring has just one
      // stage to spare.
      return {Call{"cp.async.commit"}, CallWith("cp.async.wait", {0}),
              Call{"mbarrier.arrive.thread", {At(kFull, present_)}}};
    } else if (kind == SyncKind::kWait) {
      const Use wait = Count("awaited", "wait", block);
      block.push_back(Call{"mbarrier.wait", {At(kFull, wait.stage), {"", wait.Lap() % 2}}});
      // Consumers read the oldest stage that they hold, unless a GEMM in flight has that.
      present_ = KeepsGemmsInFlight(kernel_) ? wait.stage : Read("released", "read", block).stage;
    } else {
      const Use release = Count("released", "release", block);
      if (fenced_) block.push_back(Call{"fence.async"});
      block.push_back(
          Call{tma_ ? "mbarrier.arrive" : "mbarrier.arrive.thread", {At(kEmpty, release.stage)}});
    }
    return block;
  }

  Block AtPresentStage(const ir::Stmt& stmt) const {
    Block block = {stmt};
    ir::ForEachView(block, [&](ir::View& view) {
      if (ring_.contains(view.buffer)) view.stage = present_;
    });
    const auto* copy = block[0].As<ir::Map>();
    if (copy == nullptr || !copy->async || !tma_) return block;
    return LoadBoxes(program_, kernel_, *copy, At(kFull, present_));
  }

  // Names the counter's value and its stage, under names that hide no others.
  Use Read(const std::string& counter, const std::string& verb, Block& block) {
    ReserveRegisters(kernel_, counter, 1, ir::ElementType::kI32);
    counters_.insert(counter);
    const int nth = ++uses_[verb];
    const auto named = [&](const char* what) {
      return Expr::Symbol(absl::StrCat(verb, what, nth > 1 ? absl::StrCat(nth) : ""));
    };
    Use use{named("_iteration"), named("_stage")};
    block.push_back(ir::Let{use.iteration.name(), Expr::Load(counter, 0)});
    block.push_back(ir::Let{use.stage.name(), use.iteration % Expr::Symbol(kStages)});
    return use;
  }

  Use Count(const std::string& counter, const std::string& verb, Block& block) {
    Use use = Read(counter, verb, block);
    block.push_back(ir::AssignOf({counter, 0}, Uint(use.iteration + 1)));
    return use;
  }

  static ir::Operand At(const char* mbarriers, const Expr& stage) {
    return {mbarriers, stage * ir::kMbarrierWords};
  }

  Expr StageBytes() const {
    Expr bytes = 0;
    for (const std::string& name : ring_) {
      const ir::Buffer& tile = *FindLocal(kernel_, name);
      bytes = bytes + tile.layout.Span() * ir::BytesOf(tile.type);
    }
    return bytes;
  }

  const ir::Program& program_;
  ir::Step& kernel_;
  const std::set<std::string> ring_;
  const int stages_;
  const bool tma_;
  const bool fenced_;  // A release needs a proxy fence, or TMA could overtake the threads' loads.
  std::set<std::string> counters_;
  std::map<std::string, int> uses_;  // By verb.
  Expr present_;                     // The stage that this side now works on.
};

}  // namespace

ir::Step AssignRoles(const ir::Program& program, ir::Step kernel) {
  if (kernel.producers == 0) return kernel;
  Roles roles(program, kernel);
  // Both sides obey the block's mask and its compact.
  Block& body = BlockBody(kernel);
  const auto rest = std::find_if(body.begin(), body.end(), [](const ir::Stmt& stmt) {
    return !stmt.As<ir::Let>() && !stmt.As<ir::Mask>() && !stmt.As<ir::Compact>();
  });
  const Block parted = roles.Assign({rest, body.end()});
  body.erase(rest, body.end());
  Append(body, parted);
  return kernel;
}

}  // namespace lora::transforms
