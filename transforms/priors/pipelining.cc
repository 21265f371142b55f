// The priors of the passes in transforms/pipelining/.

#include <cmath>
#include <vector>

#include "ir/launch.h"
#include "ir/walk.h"
#include "transforms/pipelining/defer_wait.h"
#include "transforms/pipelining/occupy.h"
#include "transforms/pipelining/overlap.h"
#include "transforms/pipelining/peel_edges.h"
#include "transforms/pipelining/persist.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/pipelining/prefetch.h"
#include "transforms/pipelining/specialise.h"
#include "transforms/pipelining/unroll.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

Offer<SpecialiseArgs> OfferSpecialise(const ir::Program& program, const Place& place,
                                      const Context& context) {
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr || !context.target.specific || !IsForWarpGroups(*gemm)) return {};
  // Such a GEMM empties a stage so soon that three cost it a tenth.
  const double three = IsLone16Bit(program, place, context) ? 0.05 : 0.3;
  return {.choices = {{three, {.stages = 3}}, {0.7, {.stages = 4}}, {1, {.stages = 6}}}};
}

// Ping-pong hides the wait about as well.
Offer<> OfferDeferWait(const ir::Program&, const Place&, const Context&) {
  return {.skip = 1, .choices = {{0.5, {}}}};
}

Offer<PipelineArgs> OfferPipeline(const ir::Program& program, const Place& place,
                                  const Context& context) {
  if (Depth(program, place, context) <= 16) return {};
  if (IsSkinny(program, place, context)) {
    return {.skip = 0.001,
            .choices = {{0.3, {.stages = 3}}, {1, {.stages = 4}}, {0.5, {.stages = 6}}}};
  }
  const bool fma = FindGemm(program, place)->instruction == "fma";
  Offer<PipelineArgs> offer{.skip = 0.02,
                            .choices = {{fma ? 0.3 : 0.05, {.stages = 2, .async = false}}}};
  if (!HasAsyncCopies(context.target)) return offer;
  offer.choices.push_back({fma ? 1 : 0.4, {.stages = 2}});
  offer.choices.push_back({1, {.stages = 3}});
  offer.choices.push_back({0.6, {.stages = 4}});
  return offer;
}

Offer<> OfferPrefetch(const ir::Program&, const Place&, const Context&) {
  return {.skip = 0.25, .choices = {{1, {}}}};
}

Offer<> OfferPeelEdges(const ir::Program& program, const Place& place, const Context& context) {
  if (Depth(program, place, context) <= 16) return {};
  return {.skip = 0.6, .choices = {{1, {}}}};
}

Offer<UnrollArgs> OfferUnroll(const ir::Program& program, const Place& place,
                              const Context& context) {
  if (Depth(program, place, context) <= 16) return {.skip = 0.5, .choices = {{1, {}}}};
  return {.skip = 0.02, .choices = {{1, {}}, {0.1, {.factor = 4}}, {0.15, {.factor = 8}}}};
}

// A scan's threads all run equally long, so a second wave would double its time. Left alone, ptxas
// gives them from 52 to 72 registers.
Offer<OccupyArgs> OfferOneWave(const ir::Step& kernel, const Context& context) {
  constexpr int kRegisters = 56;
  const int blocks = ir::kRegistersPerSm / (kRegisters * ir::Threads(kernel));
  ir::Expr grid = 1;
  for (const ir::Expr& extent : ir::Grid(kernel)) grid = grid * extent;
  if (HoldsAlways(ir::LessEqual(grid, context.target.sms * blocks * 2 / 3), context)) return {};
  return {.choices = {{1, {.blocks = blocks}}}};
}

Offer<OccupyArgs> OfferOccupy(const ir::Program& program, const Place& place,
                              const Context& context) {
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  if (kernel.warps == 0) return {};
  if (HasHeavyElements(kernel)) return OfferOneWave(kernel, context);
  if (Gemms(kernel).empty() || IsSkinny(program, place, context)) return {};
  // A guess at what a thread needs for its accumulator, operands and addresses.
  const int64_t comfortable = AccumulatorRegisters(kernel) * 3 / 2 + 32;
  Offer<OccupyArgs> offer{.skip = 1};
  for (const int blocks : {2, 3, 4}) {
    const int registers = ir::kRegistersPerSm / (blocks * ir::Threads(kernel));
    if (registers > ir::kMaxRegistersPerThread) continue;  // No constraint at all.
    offer.choices.push_back({registers >= comfortable ? 4.0 : 0.1, {.blocks = blocks}});
  }
  return offer;
}

Offer<PersistArgs> OfferPersist(const ir::Program& program, const Place& place,
                                const Context& context) {
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  if (kernel.producers == 0) return {};
  // Each item of a batch has its own blocks, and so only its share of the SMs.
  const auto items = static_cast<int>(std::ceil(Mean(program.Items(), context)));
  const int blocks = context.target.sms / items;
  if (blocks * items < 0.9 * context.target.sms) return {};
  // One GEMM of 16 bits ends so soon that filling the ring is a large part of a tile's time.
  const bool brief = ir::Is16Bit(TypeOf(program, kernel, FindGemm(program, place)->a));
  return {.skip = 1, .choices = {{brief ? 6 : 0.9, {.blocks = blocks}}}};
}

// The second stream has the higher priority, so its work had better be the short GEMM.
Offer<> OfferOverlap(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr) return {};
  const auto [rows, cols] = gemm->out.ranges;
  const bool flat = HoldsAlways(ir::LessEqual(ir::Min(rows.extent, cols.extent), 128), context);
  return {.skip = flat ? 0.4 : 3, .choices = {{1, {}}}};
}

}  // namespace

std::vector<Prior> PipeliningPriors() {
  return {{kSpecialisePass, OfferSpecialise}, {kDeferWaitPass, OfferDeferWait},
          {kPipelinePass, OfferPipeline},     {kPrefetchPass, OfferPrefetch},
          {kPeelEdgesPass, OfferPeelEdges},   {kUnrollPass, OfferUnroll},
          {kOccupyPass, OfferOccupy},         {kPersistPass, OfferPersist},
          {kOverlapPass, OfferOverlap}};
}

}  // namespace lora::transforms
