#include "transforms/pipelining/occupy.h"

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

Offer OfferBlocks(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  if (kernel.warps == 0 || Products(kernel).empty() || IsThin(program, place, context)) return {};
  // A guess at what a thread needs for its accumulator, operands and addresses.
  const int64_t comfortable = AccumulatorRegisters(kernel) * 3 / 2 + 32;
  Offer offer{.skip_weight = 1};
  for (const int blocks : {2, 3, 4}) {
    const int registers = ir::kRegistersPerSm / (blocks * ir::Threads(kernel));
    if (registers > ir::kMaxRegistersPerThread) continue;  // No constraint at all.
    offer.options.push_back({registers >= comfortable ? 4.0 : 0.1, {{"blocks", blocks}}});
  }
  return offer;
}

}  // namespace

absl::StatusOr<ir::Program> Occupy(ir::Program program, const std::string& step, int blocks) {
  LORA_ASSIGN_OR_RETURN(ir::Step * kernel, FindKernel(program, step));
  if (kernel->warps == 0) return Refusal("needs tile_warps first");
  if (kernel->producers > 0)
    return Refusal("a block with producers takes all of an SM's registers");
  if (blocks < 1) return Refusal("an SM must hold at least one block");
  kernel->resident_blocks = blocks;
  return program;
}

Pass OccupyPass() {
  return {.name = "occupy",
          .phase = Phase::kOverlap,
          .summary = "limit registers so that an SM holds so many blocks",
          .parameters = {{"blocks", "2"}},
          .offer = OfferBlocks,
          .apply = [](const ir::Program& program, const Place& place, const Arguments& with,
                      auto&&) { return Occupy(program, place.step, with.at("blocks")); }};
}

}  // namespace lora::transforms
