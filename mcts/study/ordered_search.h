// A search that takes its results in the order of its proposals, and so repeats exactly.

#ifndef MCTS_STUDY_ORDERED_SEARCH_H_
#define MCTS_STUDY_ORDERED_SEARCH_H_

#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "mcts/evaluate/feedback.h"
#include "mcts/search/tree.h"

namespace lora::mcts {

using Results = std::map<std::string, profiler::Result>;  // By the key of a program.

class OrderedSearch {
 public:
  OrderedSearch(Tree tree, const Scoring& scoring, int trials)
      : tree_(std::move(tree)), scoring_(scoring), trials_(trials) {}

  // Goes on until it needs a result that is not known. Gives the new trials that have none.
  std::vector<Proposal> Advance(const Results& known);

  // The best speedup so far after each trial.
  const std::vector<double>& curve() const { return curve_; }

 private:
  Tree tree_;
  Scoring scoring_;
  int trials_;
  int skipped_in_a_row_ = 0;
  std::deque<std::pair<NodeId, std::string>> flights_;
  std::vector<double> curve_;
};

double BestSpeedup(const Results& results);

}  // namespace lora::mcts

#endif  // MCTS_STUDY_ORDERED_SEARCH_H_
