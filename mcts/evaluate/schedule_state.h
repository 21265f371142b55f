// The passes' space of schedules, as states for the tree search.

#ifndef MCTS_EVALUATE_SCHEDULE_STATE_H_
#define MCTS_EVALUATE_SCHEDULE_STATE_H_

#include "mcts/evaluate/subspace.h"
#include "mcts/learned/priors.h"
#include "mcts/search/state.h"

namespace lora::mcts {

// Who computes the problem's main GEMM: one kernel, the library, or split precision with that
// kernel behind it.
enum class MainGemm { kGenerated, kLibrary, kSplit };

// A moved sum counts too: it is another fast path beside the plain GEMM.
bool IsSplit(const transforms::Trace& trace);

transforms::Tolerance ToleranceOf(const ir::Problem& problem);

// How the user has narrowed or weighed the space.
struct SpaceSettings {
  transforms::Trace prefix;  // The moves with which every schedule starts.
  Subspace subspace;         // If there is one, a tree goes on until it has none of it left.
  LearnedPriors priors;
  bool no_library = false;
};

class ScheduleState final : public State {
 public:
  // The problem's root. Every schedule below it serves all of `cases`. `problem` must outlive it.
  ScheduleState(const ir::Problem& problem, const ir::Target& target, std::vector<ir::Case> cases,
                MainGemm main, const SpaceSettings& settings);

  // Whether the prefix is legal at every size of this root's tree, and starts its kind of plan.
  bool TakesPrefix() const;
  // Whether any schedule below has the move `split_precision`.
  bool CanSplit() const { return LeadsToSplit(schedule_); }

  // This tree's next decision for `schedule`, which is this state's or one below it.
  transforms::Decision Offered(const transforms::Schedule& schedule) const;

  // A move of a pass that approximates is refused: only its prior knows what the tolerance allows,
  // and a trial on a few inputs would not show a loosened guard.
  absl::StatusOr<transforms::Schedule> Unoffered(const transforms::Schedule& schedule,
                                                 const transforms::Move& move) const;

  Decision Next() const override;
  std::optional<Choice> Force(const Answer& answer) const override;
  // Lowers the schedule. The key is the hash of the emitted text.
  absl::StatusOr<std::string> Finish() override;

  const transforms::SpaceOptions& options() const { return space_->options; }
  const transforms::Schedule& schedule() const { return schedule_; }
  // Null until `Finish` has succeeded.
  const std::shared_ptr<const ir::Program>& lowered() const { return lowered_; }

 private:
  struct Space {
    const ir::Problem& problem;
    transforms::SpaceOptions options;
    MainGemm main;
    SpaceSettings settings;
    // By trace and decisions passed. Every proposal asks again.
    mutable std::map<std::pair<std::string, int>, bool> leads_to_split;
  };

  ScheduleState(std::shared_ptr<const Space> space, transforms::Schedule schedule)
      : space_(std::move(space)), schedule_(std::move(schedule)) {}

  bool LeadsToSplit(const transforms::Schedule& schedule) const;
  Choice ChoiceOf(transforms::Choice choice) const;

  std::shared_ptr<const Space> space_;
  transforms::Schedule schedule_;
  std::shared_ptr<const ir::Program> lowered_;
};

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_SCHEDULE_STATE_H_
