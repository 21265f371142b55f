#include "mcts/study/ordered_search.h"

#include <algorithm>

#include "mcts/evaluate/reward.h"

namespace lora::mcts {
namespace {

// A run's 18 or so trials in flight are spread over its trees, and the busiest has about this many.
constexpr int kInFlight = 4;
constexpr int kMostSkipped = 2000;

}  // namespace

std::vector<Proposal> OrderedSearch::Advance(const Results& known) {
  std::vector<Proposal> wanted;
  while (true) {
    const auto room = std::min<int>(kInFlight, trials_ - std::ssize(curve_));
    if (std::ssize(flights_) < room && !tree_.exhausted() && skipped_in_a_row_ < kMostSkipped) {
      Proposal proposal = tree_.Propose();
      ++skipped_in_a_row_;
      if (proposal.kind != Proposal::Kind::kTrial) continue;
      skipped_in_a_row_ = 0;
      flights_.emplace_back(proposal.leaf, proposal.key);
      if (!known.contains(proposal.key)) wanted.push_back(std::move(proposal));
      continue;
    }
    const auto result = flights_.empty() ? known.end() : known.find(flights_.front().second);
    if (result == known.end()) return wanted;
    tree_.Report(flights_.front().first, Assess(result->second, scoring_));
    flights_.pop_front();
    curve_.push_back(std::max(Reward(result->second), curve_.empty() ? 0 : curve_.back()));
  }
}

double BestSpeedup(const Results& results) {
  double best = 0;
  for (const auto& [key, result] : results) best = std::max(best, Reward(result));
  return best;
}

}  // namespace lora::mcts
