#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/ops/sections.h"
#include "ir/target.h"

namespace lora::ir::sections {

const char kSharedAddress[] =
    R"(__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
})";

namespace {

constexpr char kInitialise[] =
    R"(__device__ __forceinline__ void mbarrier_init(float* mbarrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(shared_address(mbarrier)), "r"(arrivals) : "memory");
})";

constexpr char kArrive[] = R"(__device__ __forceinline__ void mbarrier_arrive(float* mbarrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :: "r"(shared_address(mbarrier)) : "memory");
})";

constexpr char kArriveAsWarp[] =
    R"(__device__ __forceinline__ void mbarrier_arrive_as_warp(float* mbarrier) {
  __syncwarp();
  if (threadIdx.x % 32 != 0) return;
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :: "r"(shared_address(mbarrier)) : "memory");
})";

constexpr char kExpect[] =
    R"(__device__ __forceinline__ void mbarrier_arrive_expect_tx(float* mbarrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(shared_address(mbarrier)), "r"(bytes) : "memory");
})";

constexpr char kAwaitPhase[] =
    R"(__device__ __forceinline__ void mbarrier_wait(float* mbarrier, int parity) {
  asm volatile("{ .reg .pred ended; again:"
               "  mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }"
               :: "r"(shared_address(mbarrier)), "r"(parity) : "memory");
})";

constexpr char kTensorCopy[] =
    R"(__device__ __forceinline__ void tma_load(float* mbarrier, void* to, const void* map, int along,
                                         int across) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%1], [%2, {%3, %4}], [%0];"
               :: "r"(shared_address(mbarrier)), "r"(shared_address(to)), "l"(map), "r"(along),
                  "r"(across) : "memory");
})";

constexpr char kTensorStore[] =
    R"(__device__ __forceinline__ void tma_store(const void* from, const void* map, int along, int across) {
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

Instruction TensorLoad(const char* name, Factor factor) {
  const OperandSpec index{OperandKind::kIndex};
  Instruction op =
      OnMbarrier(name, Effect::kTensorCopy,
                 {{OperandKind::kShared, Access::kWrite}, {OperandKind::kTensor}, index, index},
                 "tma_load(&$0, &$1, &$2, $3, $4);", kTensorCopy);
  op.factor = factor;
  return op;
}

Instruction TensorStore() {
  const OperandSpec index{OperandKind::kIndex};
  return {
      .name = "tma.store",
      .effect = Effect::kTensorStore,
      .least_arch = kHopper,
      .operands = {{OperandKind::kShared}, {OperandKind::kTensor, Access::kWrite}, index, index},
      .call = "tma_store(&$0, &$1, $2, $3);",
      .support = {kSharedAddress, kTensorStore},
      .specific = true};
}

constexpr char kNamedBarrier[] = R"(template <int kThreads>
__device__ __forceinline__ void named_barrier_$0(int barrier) {
  asm volatile("bar.$0 %0, %1;" :: "r"(barrier), "n"(kThreads) : "memory");
})";

Instruction OnNamedBarrier(const char* name, Effect effect, const char* verb) {
  return {.name = name,
          .effect = effect,
          .threads = kWarpSize,
          .operands = {{OperandKind::kIndex}, {OperandKind::kInteger}},
          .call = absl::StrCat("named_barrier_", verb, "<$1>($0);"),
          .support = {absl::Substitute(kNamedBarrier, verb)}};
}

Instruction OfStores(Instruction op) {
  op.of_stores = true;
  return op;
}

}  // namespace

Instruction Plain(const char* name, Effect effect, const char* function, const char* ptx) {
  constexpr char kDefinition[] =
      R"(__device__ __forceinline__ void $0() { asm volatile("$1;" ::: "memory"); })";
  return {.name = name,
          .effect = effect,
          .call = absl::StrCat(function, "();"),
          .support = {absl::Substitute(kDefinition, function, ptx)}};
}

Instruction Counted(const char* name, Effect effect, const char* function, const char* ptx) {
  constexpr char kDefinition[] = R"(template <int kCount>
__device__ __forceinline__ void $0() { asm volatile("$1 %0;" :: "n"(kCount) : "memory"); })";
  return {.name = name,
          .effect = effect,
          .operands = {{OperandKind::kInteger}},
          .call = absl::StrCat(function, "<$0>();"),
          .support = {absl::Substitute(kDefinition, function, ptx)}};
}

Instruction ForHopper(Instruction op) {
  op.least_arch = kHopper;
  op.specific = true;
  return op;
}

std::vector<Instruction> Signals() {
  const OperandSpec index{OperandKind::kIndex};
  return {
      OnNamedBarrier("barrier.signal", Effect::kSignal, "arrive"),
      OnNamedBarrier("barrier.meet", Effect::kMeet, "sync"),
      OnMbarrier("mbarrier.init", Effect::kInitialise, {index}, "mbarrier_init(&$0, $1);",
                 kInitialise),
      OnMbarrier("mbarrier.arrive", Effect::kArrive, {}, "mbarrier_arrive_as_warp(&$0);",
                 kArriveAsWarp, kWarpSize),
      OnMbarrier("mbarrier.expect", Effect::kArrive, {index}, "mbarrier_arrive_expect_tx(&$0, $1);",
                 kExpect),
      OnMbarrier("mbarrier.arrive.thread", Effect::kArrive, {}, "mbarrier_arrive(&$0);", kArrive),
      OnMbarrier("mbarrier.wait", Effect::kAwaitPhase, {index}, "mbarrier_wait(&$0, $1);",
                 kAwaitPhase),
      TensorLoad("tma.load", Factor::kF32),
      // Its tensor map has the type TFLOAT32, and so it rounds to nearest even.
      TensorLoad("tma.load.tf32", Factor::kTf32),
      TensorStore(),
      OfStores(ForHopper(
          Plain("tma.commit", Effect::kCommit, "tma_store_commit", "cp.async.bulk.commit_group"))),
      OfStores(ForHopper(
          Counted("tma.wait", Effect::kWait, "tma_store_wait", "cp.async.bulk.wait_group.read"))),
      ForHopper(Plain("fence.async", Effect::kProxyFence, "fence_proxy_async",
                      "fence.proxy.async.shared::cta")),
      ForHopper(Counted("registers.give", Effect::kHint, "setmaxnreg_dec",
                        "setmaxnreg.dec.sync.aligned.u32")),
      ForHopper(Counted("registers.take", Effect::kHint, "setmaxnreg_inc",
                        "setmaxnreg.inc.sync.aligned.u32")),
  };
}

}  // namespace lora::ir::sections
