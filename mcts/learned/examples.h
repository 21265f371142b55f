// A journal's trials, as train_priors.py takes them. A journal holds no features, so that these can
// change: each trial's decisions are made again.

#ifndef MCTS_LEARNED_EXAMPLES_H_
#define MCTS_LEARNED_EXAMPLES_H_

#include <filesystem>
#include <ostream>

#include "absl/status/status.h"
#include "ir/problem/problem.h"

namespace lora::mcts {

// A line of JSON for each trial of `problem`'s generated plans: {arch, precision, sizes, reward,
// decisions}. A decision is {taken, choices}, and a choice {label, prior, words, numbers}, with the
// written prior.
absl::Status PrintExamples(const ir::Problem& problem, const std::filesystem::path& journal,
                           std::ostream& out);

}  // namespace lora::mcts

#endif  // MCTS_LEARNED_EXAMPLES_H_
