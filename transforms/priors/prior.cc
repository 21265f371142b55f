#include "transforms/priors/prior.h"

#include <algorithm>
#include <span>

#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

Offer<Move> OfferMoves(const Pass& pass, const ir::Program& program, const Place& place,
                       const Context& context) {
  static const std::vector<std::vector<Prior>> folders = {
      GraphPriors(), PrecisionPriors(), TilingPriors(), MemoryPriors(), PipeliningPriors()};
  static const std::vector<Prior> panels = PanelPriors();
  static const std::vector<Prior> repairs = RepairPriors();
  static const std::vector<Prior> flat = FlatPriors();
  const ir::Step& step = *ir::FindStep(program, place.step);
  std::vector<std::span<const Prior>> lists;
  if (HasPanels(step)) lists.emplace_back(panels);
  if (IsRepair(step)) lists.emplace_back(repairs);
  if (IsFlat(program, place, context)) lists.emplace_back(flat);
  lists.insert(lists.end(), folders.begin(), folders.end());
  for (const std::span<const Prior> priors : lists) {
    if (const auto prior = std::ranges::find(priors, &pass, &Prior::pass); prior != priors.end())
      return prior->offer(program, place, context);
  }
  return {};
}

}  // namespace lora::transforms
