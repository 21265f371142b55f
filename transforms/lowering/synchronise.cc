#include "transforms/lowering/synchronise.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/lowering/boxes.h"
#include "transforms/lowering/resources.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

class Synchroniser {
 public:
  explicit Synchroniser(const ir::Step& kernel)
      : produced_(ProducedRing(kernel)),
        barrier_(kernel.producers == 0 ? ir::Call{"barrier"}
                                       : CallWith("barrier.meet", {kConsumersBarrier,
                                                                   kernel.warps * ir::kWarpSize})) {
    ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
      if (map.async) filled_async_.insert(map.out.buffer);
      if (IsBoxStore(map)) stored_in_boxes_.insert(map.in[0].buffer);
    });
    ir::ForEach<ir::Sync>(kernel.body, [&](const ir::Sync& sync) {
      stores_late_ |= sync.kind == ir::SyncKind::kRelease && sync.pending > 0;
    });
  }

  bool stores_late() const { return stores_late_; }

  // `released` says whether a slower thread may still be reading what this one has released.
  ir::Block Lower(const ir::Block& block, bool& released) const {
    ir::Block lowered;
    for (ir::Stmt stmt : block) {
      if (const auto* sync = stmt.As<ir::Sync>();
          sync != nullptr && !produced_.contains(sync->ring[0])) {
        LowerSync(*sync, released, lowered);
        continue;
      }
      if (auto* loop = stmt.As<ir::For>()) LowerLoop(*loop, released);
      lowered.push_back(std::move(stmt));
    }
    return lowered;
  }

 private:
  void LowerLoop(ir::For& loop, bool& released) const {
    // An iteration may follow another, or the loop may not run at all.
    bool after_one = false;
    if (loop.kind != ir::LoopKind::kBlocks) Lower(loop.body, after_one);
    released |= after_one;
    bool inside = released;
    loop.body = Lower(loop.body, inside);
  }

  void LowerSync(const ir::Sync& sync, bool& released, ir::Block& lowered) const {
    const bool async =
        std::any_of(sync.ring.begin(), sync.ring.end(),
                    [&](const std::string& name) { return filled_async_.contains(name); });
    switch (sync.kind) {
      case ir::SyncKind::kCommit:
        if (async) lowered.push_back(ir::Call{"cp.async.commit"});
        if (stored_in_boxes_.contains(sync.ring[0])) lowered.push_back(ir::Call{"fence.async"});
        return;
      case ir::SyncKind::kRelease:
        if (stored_in_boxes_.contains(sync.ring[0]) && sync.pending == 0)
          lowered.push_back(AwaitStores());
        released = true;
        return;
      case ir::SyncKind::kWait:
        if (async) lowered.push_back(ir::Call{"cp.async.wait", {{"", sync.pending}}});
        break;
      case ir::SyncKind::kAcquire:
        if (!released) return;
    }
    if (released && stores_late_) lowered.push_back(AwaitStores());
    lowered.push_back(barrier_);
    released = false;
  }

  const std::set<std::string> produced_;
  const ir::Call barrier_;
  std::set<std::string> filled_async_;
  std::set<std::string> stored_in_boxes_;
  bool stores_late_ = false;
};

}  // namespace

ir::Step Synchronise(ir::Step kernel) {
  bool released = false;
  const Synchroniser synchroniser(kernel);
  kernel.body = synchroniser.Lower(kernel.body, released);
  // A block's shared memory goes to another when it ends.
  if (synchroniser.stores_late()) BlockBody(kernel).push_back(AwaitStores());
  return kernel;
}

}  // namespace lora::transforms
