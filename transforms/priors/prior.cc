#include "transforms/priors/prior.h"

#include <span>

#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

Offer<Move> OfferMoves(const Pass& pass, const ir::Program& program, const Place& place,
                       const Context& context) {
  static const std::vector<std::vector<Prior>> folders = {RepairPriors(),    GraphPriors(),
                                                          PrecisionPriors(), TilingPriors(),
                                                          MemoryPriors(),    PipeliningPriors()};
  const bool repair = IsRepair(*ir::FindStep(program, place.step));
  for (const std::vector<Prior>& priors : std::span(folders).subspan(repair ? 0 : 1)) {
    for (const Prior& prior : priors) {
      if (prior.pass == &pass) return prior.offer(program, place, context);
    }
  }
  return {};
}

}  // namespace lora::transforms
