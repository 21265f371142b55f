// From a candidate's timings to the one number that the search maximises.

#ifndef MCTS_EVALUATE_REWARD_H_
#define MCTS_EVALUATE_REWARD_H_

#include <cstdint>
#include <optional>
#include <string>

#include "profiler/profiler.h"

namespace lora::mcts {

// The speedup over the reference: a geometric mean over sizes and families. 0 for any failure.
double Reward(const profiler::Result& result);

// The same at one size. Nothing if it was not timed there.
std::optional<double> SpeedupAt(const profiler::Result& result, int64_t d);

// The same on one family.
std::optional<double> SpeedupOn(const profiler::Result& result, const std::string& family);

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_REWARD_H_
