// The schedules that the passes can reach, as a sequence of decisions.
//
// Decisions come in one fixed order, so moves that commute are reached once. Each is which move of
// one pass to make at one place, or whether to make none.

#ifndef TRANSFORMS_SPACE_H_
#define TRANSFORMS_SPACE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "ir/case.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/move.h"
#include "transforms/pass.h"
#include "transforms/priors/prior.h"

namespace lora::transforms {

struct Schedule {
  ir::Program program;
  Trace trace;  // Leads from the root to `program`.
  int decisions_passed = 0;
  absl::Status
      fault;  // If the last move broke the program. The schedule is then empty, and finished.
};

// A move, or that none of its pass is made at its place. Journals and subspaces hold the text, such
// as "no pipeline(main)", which is equal for equal choices anywhere.
struct Label {
  bool declines = false;
  Move move;
};

std::string ToString(const Label& label);

// Equal for equal choices, whichever of their arguments were given.
std::string KeyOf(const Label& label);

// The decision that `move` answers.
Move QuestionOf(const Move& move);

// That of its move, if it makes one: see priors/amount.h.
double Amount(const Label& label);

// A trace, or one move after `no`.
absl::StatusOr<std::vector<Label>> ParseLabels(absl::string_view text);

struct Choice {
  Label label;
  double prior = 0;  // The priors of a decision sum to 1.
  Schedule next;
  std::optional<double> value;  // A model's, where one applies: see mcts/learned/priors.h.
};

struct Decision {
  Move question{};  // With no arguments. Its text names the same decision in any schedule.
  std::vector<Choice> choices;
};

struct SpaceOptions {
  ir::Target target;
  std::vector<ir::Case> cases;  // A move is offered only if its assumptions hold for all of them.
  std::string generated_order;  // If set, this order's GEMM is never left to the library.
  Tolerance tolerance;
  // Every schedule starts with these moves, each a decision with no other choice. What they leave
  // open is then decided from the first pass on.
  Trace prefix;
};

// `tolerance`, loosened to what the trace's guards see to. A split with no fallback sees to none.
Tolerance LoosenedFor(const Trace& trace, Tolerance tolerance);

// Whether the schedule's next move is the prefix's.
bool IsInPrefix(const Schedule& schedule, const SpaceOptions& options);

// The schedule that the prefix leads to. A move whose guard is looser than the tolerance is
// refused, since a trial on a few inputs would not show that.
absl::StatusOr<Schedule> Start(const ir::Program& root, const SpaceOptions& options);

// The next decision with more than one choice, or with one that is a move. It has no choices when
// the schedule is finished. A finished schedule that `Lower` refuses is a dead end.
Decision NextDecision(const Schedule& schedule, const SpaceOptions& options);

// The next decision, and those that would follow if no move were made.
std::vector<Decision> OpenDecisions(const Schedule& schedule, const SpaceOptions& options);

// The schedule after `move`, whether or not a prior offers it.
absl::StatusOr<Schedule> After(const Schedule& schedule, const Move& move,
                               const SpaceOptions& options);

}  // namespace lora::transforms

#endif  // TRANSFORMS_SPACE_H_
