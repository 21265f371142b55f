#include <utility>

#include "ir/ops/rows.h"
#include "ir/target.h"

namespace lora::ir::rows {

const char kSharedAddress[] =
    R"(__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
})";

namespace {

constexpr char kInitialise[] =
    R"(__device__ __forceinline__ void initialise(float* mbarrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(shared_address(mbarrier)), "r"(arrivals) : "memory");
})";

constexpr char kArrive[] = R"(__device__ __forceinline__ void arrive(float* mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :: "r"(shared_address(mbarrier)) : "memory");
})";

constexpr char kArriveAsWarp[] =
    R"(__device__ __forceinline__ void arrive_as_warp(float* mbarrier) {
  __syncwarp();
  if (threadIdx.x % 32 != 0) return;
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :: "r"(shared_address(mbarrier)) : "memory");
})";

constexpr char kExpect[] =
    R"(__device__ __forceinline__ void arrive_expecting(float* mbarrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(shared_address(mbarrier)), "r"(bytes) : "memory");
})";

constexpr char kAwaitPhase[] =
    R"(__device__ __forceinline__ void await_phase(float* mbarrier, int parity) {
  asm volatile("{ .reg .pred ended; again:"
               "  mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }"
               :: "r"(shared_address(mbarrier)), "r"(parity) : "memory");
})";

constexpr char kTensorCopy[] =
    R"(__device__ __forceinline__ void copy_box(float* mbarrier, void* to, const void* map, int along,
                                         int across) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%1], [%2, {%3, %4}], [%0];"
               :: "r"(shared_address(mbarrier)), "r"(shared_address(to)), "l"(map), "r"(along),
                  "r"(across) : "memory");
})";

constexpr char kTensorStore[] =
    R"(__device__ __forceinline__ void store_box(const void* from, const void* map, int along,
                                          int across) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];"
               :: "r"(shared_address(from)), "l"(map), "r"(along), "r"(across) : "memory");
})";

Instruction OnMbarrier(const char* name, Effect effect, std::vector<OperandSpec> operands,
                       const char* call, const char* support, int threads = 1) {
  operands.insert(operands.begin(), {OperandKind::kShared, Access::kUpdate, kMbarrierWords});
  return {.name = name,
          .effect = effect,
          .threads = threads,
          .least_arch = kHopper,
          .operands = std::move(operands),
          .call = call,
          .support = {kSharedAddress, support},
          .specific = true};
}

Instruction TensorStore(const char* name) {
  const OperandSpec index{OperandKind::kIndex};
  return {
      .name = name,
      .effect = Effect::kTensorStore,
      .least_arch = kHopper,
      .operands = {{OperandKind::kShared}, {OperandKind::kTensor, Access::kWrite}, index, index},
      .call = "store_box(&$0, &$1, $2, $3);",
      .support = {kSharedAddress, kTensorStore},
      .specific = true};
}

Instruction OnNamedBarrier(const char* name, Effect effect, const std::string& ptx) {
  return {.name = name,
          .effect = effect,
          .threads = kWarpSize,
          .operands = {{OperandKind::kIndex}, {OperandKind::kInteger}},
          .call = "asm volatile(\"" + ptx + R"( %0, $1;" :: "r"($0) : "memory");)"};
}

Instruction Plain(const char* name, Effect effect, int integers, const std::string& ptx) {
  return {.name = name,
          .effect = effect,
          .least_arch = kHopper,
          .operands = std::vector<OperandSpec>(integers, {OperandKind::kInteger}),
          .call = "asm volatile(\"" + ptx + R"(;" ::: "memory");)",
          .specific = true};
}

Instruction OfStores(Instruction row) {
  row.of_stores = true;
  return row;
}

}  // namespace

std::vector<Instruction> Signals() {
  const OperandSpec index{OperandKind::kIndex};
  return {
      OnNamedBarrier("barrier.signal", Effect::kSignal, "bar.arrive"),
      OnNamedBarrier("barrier.meet", Effect::kMeet, "bar.sync"),
      OnMbarrier("mbarrier.init", Effect::kInitialise, {index}, "initialise(&$0, $1);",
                 kInitialise),
      OnMbarrier("mbarrier.arrive", Effect::kArrive, {}, "arrive_as_warp(&$0);", kArriveAsWarp,
                 kWarpSize),
      OnMbarrier("mbarrier.expect", Effect::kArrive, {index}, "arrive_expecting(&$0, $1);",
                 kExpect),
      OnMbarrier("mbarrier.arrive.thread", Effect::kArrive, {}, "arrive(&$0);", kArrive),
      OnMbarrier("mbarrier.wait", Effect::kAwaitPhase, {index}, "await_phase(&$0, $1);",
                 kAwaitPhase),
      OnMbarrier("tma.load", Effect::kTensorCopy,
                 {{OperandKind::kShared, Access::kWrite}, {OperandKind::kTensor}, index, index},
                 "copy_box(&$0, &$1, &$2, $3, $4);", kTensorCopy),
      TensorStore("tma.store"),
      // The name tells lowering to put off the wait until the tile's memory is needed.
      TensorStore("tma.store.late"),
      OfStores(Plain("tma.commit", Effect::kCommit, 0, "cp.async.bulk.commit_group")),
      OfStores(Plain("tma.wait", Effect::kWait, 1, "cp.async.bulk.wait_group.read $0")),
      Plain("fence.async", Effect::kProxyFence, 0, "fence.proxy.async.shared::cta"),
      Plain("registers.give", Effect::kHint, 1, "setmaxnreg.dec.sync.aligned.u32 $0"),
      Plain("registers.take", Effect::kHint, 1, "setmaxnreg.inc.sync.aligned.u32 $0"),
  };
}

}  // namespace lora::ir::rows
