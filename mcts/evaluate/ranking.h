// A run's trees: what each searches, and what it has found so far.

#ifndef MCTS_EVALUATE_RANKING_H_
#define MCTS_EVALUATE_RANKING_H_

#include "mcts/evaluate/reward.h"
#include "mcts/evaluate/schedule_state.h"
#include "mcts/evaluate/size_class.h"

namespace lora::mcts {

struct Contender {
  std::string trace;
  std::string hash;  // Of its emitted text.
  std::shared_ptr<const ir::Program> lowered;
  profiler::Result result;
};

struct Ranking {
  SizeClass size_class;
  MainGemm main = MainGemm::kGenerated;
  bool specific = false;  // Its plans use what only sm_90a has. The other trees' never do.
  // A GeForce card's int8 rate is out of proportion, so another GPU cannot rule such plans out.
  bool keeps_integer_plan = false;
  std::vector<double> rewards;  // Of every trial, in the order in which they finished.
  // The best few that passed, best first, and the best at each size of the workload.
  std::vector<Contender> shortlist;
  bool retimed = false;  // The shortlist's results are those of the re-measurement.

  // The class's name, with "_library" or "_split" for those kinds of plan, and then "_sm90a".
  std::string Name() const;
  // Whether every fp32 size counts on this tree for a generated plan.
  bool IsEssential() const {
    return size_class.general && !specific && main == MainGemm::kGenerated;
  }

  double BestSpeedup() const { return shortlist.empty() ? 0 : Reward(shortlist[0].result); }

  void AddTrial(Contender contender);
  // Sorts the shortlist by its results, and drops those that failed.
  void Rank();

  // The best plan on integer tensor cores, if the tree keeps one; else null.
  const Contender* IntegerPlan() const;

  // The best trial's speed over the median of the first 20 that passed; 0 if fewer did.
  double GainOverFirstTrials() const;
};

// What all the trees of a run share.
struct SearchSpace : SpaceSettings {
  const ir::Problem& problem;
  ir::Target target;

  std::unique_ptr<ScheduleState> RootOf(const Ranking& tree) const;
  // The prefix's schedule, if it is legal whatever the sizes.
  absl::StatusOr<transforms::Schedule> Start() const;
  // For plans of any kind that serve the class's members.
  transforms::SpaceOptions OptionsFor(const SizeClass& size_class) const;
};

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_RANKING_H_
