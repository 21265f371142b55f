// A prior names the moves of one pass that are worth trying at a place, and guesses how often each
// is the best. Only a search asks it, so a trace replays without one.

#ifndef TRANSFORMS_PRIORS_PRIOR_H_
#define TRANSFORMS_PRIORS_PRIOR_H_

#include <functional>
#include <vector>

#include "ir/case.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/pass.h"

namespace lora::transforms {

// How far a result may lie from the reference's. With none, no approximating move is offered.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
  bool by_norm = false;  // Only the norm of the error counts, and no single output.
};

// What a search knows of the calls to come.
struct Context {
  const ir::Target& target;
  const std::vector<ir::Case>& cases;
  Tolerance tolerance;
};

// Weights are relative. A choice need not be legal: the search drops those that the pass refuses.
template <typename Args = NoArgs>
struct Offer {
  struct Weighted {
    double weight;
    Args with;
  };
  double skip = 0;  // The weight of making no move. Zero if the schedule cannot do without one.
  std::vector<Weighted> choices;
};

// Overrides the usual prior of a pass where it cannot help.
template <typename Args = NoArgs>
Offer<Args> Never(const ir::Program& /*program*/, const Place& /*place*/,
                  const Context& /*context*/) {
  return {};
}

struct Prior {
  template <typename Args>
  Prior(const PassOf<Args>& of,
        Offer<Args> (*typed)(const ir::Program&, const Place&, const Context&))
      : pass(&of),
        offer([&of, typed](const ir::Program& program, const Place& place, const Context& context) {
          const Offer<Args> arguments = typed(program, place, context);
          Offer<Move> moves{.skip = arguments.skip};
          for (const auto& [weight, with] : arguments.choices)
            moves.choices.push_back({weight, of(place, with)});
          return moves;
        }) {}

  const Pass* pass;
  std::function<Offer<Move>(const ir::Program&, const Place&, const Context&)> offer;
};

// Those of each folder of passes.
std::vector<Prior> GraphPriors();
std::vector<Prior> PrecisionPriors();
std::vector<Prior> TilingPriors();
std::vector<Prior> MemoryPriors();
std::vector<Prior> PipeliningPriors();
// These go first where the place is a repair, one for tensor cores, or a flat GEMM.
std::vector<Prior> RepairPriors();
std::vector<Prior> PanelPriors();
std::vector<Prior> FlatPriors();

// Empty for a pass that has no prior, and which therefore only a trace applies.
Offer<Move> OfferMoves(const Pass& pass, const ir::Program& program, const Place& place,
                       const Context& context);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRIORS_PRIOR_H_
