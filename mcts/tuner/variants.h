// Chooses which of the plans that were found go into a file. The file times its plans at each new
// shape, so a spare plan costs only compile time and lines.

#ifndef MCTS_TUNER_VARIANTS_H_
#define MCTS_TUNER_VARIANTS_H_

#include "emitter/module.h"
#include "mcts/evaluate/ranking.h"
#include "mcts/store/merit.h"

namespace lora::mcts {

// Points into the ranking, and lasts until that changes.
struct Pick {
  const Ranking* tree = nullptr;
  const Contender* plan = nullptr;
};

using Variants = std::vector<Pick>;

// Each tree's winner, unless another of its class is clearly faster, and a second plan where that
// clearly wins at some size; heavy classes first, up to about a dozen kernels and a few split
// plans. A class without a quoted size makes do with another's plan that serves it. Times that are
// not `measured` rule nothing out.
Variants SelectVariants(const std::vector<Ranking>& trees, bool measured);

// The fastest plan of all, for a file that holds only one.
Variants ChooseFastest(const std::vector<Ranking>& trees, bool measured);

// Variants to try if `chosen` fails its last check, none with a split plan: itself without those,
// then plans that it lacks, and then only the most general of these.
std::vector<Variants> ChooseFallbacks(const Variants& chosen);

// The speedup to expect at each quoted size that the variants serve, by a key such as "fp32/4096".
// A file that races its plans against the reference rules some out.
std::map<std::string, double> ExpectedSpeedups(const Variants& variants,
                                               const std::vector<Ranking>& trees,
                                               bool races_reference);

// The picks, and a twin of the general exact one for matrices too large for 32-bit offsets.
std::vector<emitter::ModulePlan> PlansOf(const Variants& variants, bool measured);

// The file of those plans, with `notes` at its head and `merit` at its foot.
absl::StatusOr<std::string> EmitWithRecord(const ir::Problem& problem,
                                           std::vector<std::string> notes,
                                           std::vector<emitter::ModulePlan> plans,
                                           const Merit& merit);

// A line for each timing, for a file's head.
std::vector<std::string> DescribeTimings(const profiler::Result& result, bool measured);

}  // namespace lora::mcts

#endif  // MCTS_TUNER_VARIANTS_H_
