// The passes' space of schedules, as states for the tree search.

#ifndef MCTS_SCHEDULE_STATE_H_
#define MCTS_SCHEDULE_STATE_H_

#include <memory>
#include <string>
#include <vector>

#include "ir/problem.h"
#include "mcts/search/state.h"
#include "transforms/space.h"

namespace lora::mcts {

// Who computes the problem's main product.
enum class MainProduct { kGenerated, kLibrary };

class ScheduleState final : public State {
 public:
  // The problem's root. Every schedule below it serves all of `cases`. `problem` must outlive it.
  ScheduleState(const ir::Problem& problem, const ir::Target& target, std::vector<ir::Case> cases,
                MainProduct main);

  Decision Next() const override;
  // Lowers the schedule. The key is the hash of the emitted text.
  absl::StatusOr<std::string> Finish() override;

  const transforms::Trace& trace() const { return schedule_.trace; }
  // Null until `Finish` has succeeded.
  const std::shared_ptr<const ir::Program>& lowered() const { return lowered_; }

 private:
  struct Space {
    const ir::Problem& problem;
    transforms::SpaceOptions options;
    MainProduct main;
  };

  ScheduleState(std::shared_ptr<const Space> space, transforms::Schedule schedule);

  std::shared_ptr<const Space> space_;
  transforms::Schedule schedule_;
  std::shared_ptr<const ir::Program> lowered_;
};

}  // namespace lora::mcts

#endif  // MCTS_SCHEDULE_STATE_H_
