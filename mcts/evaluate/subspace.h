// A part of the space that is small enough to measure in full.

#ifndef MCTS_EVALUATE_SUBSPACE_H_
#define MCTS_EVALUATE_SUBSPACE_H_

#include <functional>
#include <map>

#include "transforms/space.h"

namespace lora::mcts {

// The choices that are open, such as `pipeline(main, stages=3)` or `no unroll(main)`. A decision
// that offers none of them takes its likeliest choice.
struct OpenChoice {
  transforms::Label label;  // With the arguments that its line gives.
  std::string place;        // "FILE:LINE".
};
// By a label with every argument in it, so that their order and defaults do not matter.
using Subspace = std::map<std::string, OpenChoice>;

// `text` is a listing (mcts/store/listing.h) from the file `name`. An error names its line.
absl::StatusOr<Subspace> ParseSubspace(const std::string& text, const std::string& name);

// A tree's next decision for a schedule.
using Offers = std::function<transforms::Decision(const transforms::Schedule&)>;

// Walks the schedules of `trees` from `root`, which keep to `subspace`, and fails if none offers
// one of its choices. Of very many schedules it takes a sample.
absl::Status CheckOffered(Subspace subspace, const ir::Program& root,
                          const std::vector<Offers>& trees);

// An empty subspace is the whole space.
void Narrow(const Subspace& subspace, std::vector<transforms::Choice>& choices);

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_SUBSPACE_H_
