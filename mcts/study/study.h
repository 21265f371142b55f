// Searches that repeat exactly, on measurements that they share. docs/study.md has their JSON.

#ifndef MCTS_STUDY_STUDY_H_
#define MCTS_STUDY_STUDY_H_

#include "mcts/tuner/tuning_run.h"

namespace lora::mcts {

using Results = std::map<std::string, profiler::Result>;  // By the key of a program.

// It takes its results in the order of its proposals.
class OrderedSearch {
 public:
  OrderedSearch(Tree tree, const TrialRules& rules, int trials)
      : tree_(std::move(tree)), rules_(rules), trials_(trials) {}

  // Goes on until it needs a result that is not known. Gives the new trials that have none.
  std::vector<Proposal> Advance(const Results& known);

  // The best speedup so far after each trial.
  const std::vector<double>& curve() const { return curve_; }

 private:
  Tree tree_;
  TrialRules rules_;
  int trials_;
  int skipped_in_a_row_ = 0;
  std::deque<std::pair<NodeId, std::string>> flights_;
  std::vector<double> curve_;
};

double BestSpeedup(const Results& results);

// Searches one problem with each strategy and several seeds. No program is measured twice, since
// all share the work folder's journal. So a study that was cut short goes on where it was.
absl::Status PrintStudy(const ir::Problem& problem, const TuningOptions& options, int seeds,
                        profiler::Profiler& profiler, const Clock& clock, std::ostream& out);

// Searches a subspace that was measured in full, from its journal alone: no passes, compiler or
// GPU.
absl::Status PrintReplay(const std::filesystem::path& journal, const TuningOptions& options,
                         int seeds, std::ostream& out);

}  // namespace lora::mcts

#endif  // MCTS_STUDY_STUDY_H_
