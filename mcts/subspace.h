// A part of the space that is small enough to measure in full.

#ifndef MCTS_SUBSPACE_H_
#define MCTS_SUBSPACE_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "transforms/space.h"

namespace lora::mcts {

// The labels of the choices that are open, such as `pipeline(main, stages=3)` or `no unroll(main)`.
// A decision that offers none of them takes its likeliest choice.
using Subspace = std::set<std::string>;

// A label on each line, but for blank ones and those that start with #. An error names its line.
absl::StatusOr<Subspace> ParseSubspace(const std::string& text);

// An empty subspace is the whole space.
void Narrow(const Subspace& subspace, std::vector<transforms::Choice>& choices);

}  // namespace lora::mcts

#endif  // MCTS_SUBSPACE_H_
