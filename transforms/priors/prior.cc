#include "transforms/priors/prior.h"

namespace lora::transforms {

Offer<Move> OfferMoves(const Pass& pass, const ir::Program& program, const Place& place,
                       const Context& context) {
  static const std::vector<std::vector<Prior>> folders = {
      GraphPriors(), PrecisionPriors(), TilingPriors(), MemoryPriors(), PipeliningPriors()};
  for (const std::vector<Prior>& priors : folders) {
    for (const Prior& prior : priors) {
      if (prior.pass == &pass) return prior.offer(program, place, context);
    }
  }
  return {};
}

}  // namespace lora::transforms
