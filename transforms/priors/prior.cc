#include "transforms/priors/prior.h"

#include <algorithm>

#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

Offer<Move> OfferMoves(const Pass& pass, const ir::Program& program, const Place& place,
                       const Context& context) {
  static const std::vector<std::vector<Prior>> folders = {
      GraphPriors(), PrecisionPriors(), TilingPriors(), MemoryPriors(), PipeliningPriors()};
  std::vector<Prior> special;
  const ir::Step& step = *ir::FindStep(program, place.step);
  if (IsRepair(step)) special = HasPanels(step) ? PanelPriors() : RepairPriors();
  if (IsFlat(program, place, context)) special = FlatPriors();
  if (const auto own = std::ranges::find(special, &pass, &Prior::pass); own != special.end())
    return own->offer(program, place, context);
  for (const std::vector<Prior>& priors : folders) {
    if (const auto prior = std::ranges::find(priors, &pass, &Prior::pass); prior != priors.end())
      return prior->offer(program, place, context);
  }
  return {};
}

}  // namespace lora::transforms
