// Changes some choices of a path, and keeps the others as far as they still fit.

#include "absl/algorithm/container.h"
#include "ir/status.h"
#include "mcts/advice/adviser.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using transforms::Label;

struct Wish {
  Label label;
  bool is_change = false;

  std::string Decision() const { return ToString(QuestionOf(label.move)); }
};

// In the order of the passes. A change comes before the answer that it would replace, which then
// stands in if the change is refused.
std::vector<Wish> ListWishes(const Path& path, const std::vector<std::string>& changes,
                             std::vector<std::string>& refusals) {
  std::vector<Wish> kept;
  for (const Answer& answer : path) {
    if (const auto labels = transforms::ParseLabels(answer.label); labels.ok()) {
      kept.push_back({labels->front()});
    }
  }
  std::vector<Wish> wishes;
  for (const std::string& change : changes) {
    const absl::StatusOr<std::vector<Label>> labels = transforms::ParseLabels(change);
    if (!labels.ok()) {
      refusals.push_back(absl::StrCat(change, ": ", labels.status().message()));
      continue;
    }
    const Wish wish{labels->front(), /*is_change=*/true};
    std::erase_if(wishes, [&](const Wish& other) { return other.Decision() == wish.Decision(); });
    const auto same = [&](const Wish& other) { return KeyOf(other.label) == KeyOf(wish.label); };
    if (absl::c_none_of(kept, same)) wishes.push_back(wish);
  }
  wishes.insert(wishes.end(), kept.begin(), kept.end());
  std::ranges::stable_sort(wishes, transforms::Precedes,
                           [](const Wish& wish) { return wish.label.move.pass; });
  return wishes;
}

absl::StatusOr<transforms::Choice> Grant(const Wish& wish, const ScheduleState& root,
                                         const transforms::Schedule& schedule,
                                         const transforms::Decision& decision) {
  for (const transforms::Choice& choice : decision.choices) {
    if (KeyOf(choice.label) == KeyOf(wish.label)) return choice;
  }
  if (wish.label.declines) return Refusal(ToString(wish.label), ": that is not open to choice");
  LORA_ASSIGN_OR_RETURN(transforms::Schedule next, root.Unoffered(schedule, wish.label.move));
  return transforms::Choice{.label = wish.label, .next = std::move(next)};
}

}  // namespace

Amendment Amend(const ScheduleState& root, const Path& path,
                const std::vector<std::string>& changes) {
  Amendment amendment;
  std::vector<Wish> wishes = ListWishes(path, changes, amendment.refusals);
  transforms::Schedule schedule = root.schedule();
  const auto take = [&](transforms::Choice choice) {
    amendment.path.push_back({ToString(QuestionOf(choice.label.move)), ToString(choice.label)});
    schedule = std::move(choice.next);
  };
  while (true) {
    const transforms::Decision decision = root.Offered(schedule);
    const bool finished = decision.choices.empty();
    // A wish is due at its own decision, or once the search has passed that over.
    const auto due = absl::c_find_if(wishes, [&](const Wish& wish) {
      return finished || wish.Decision() == ToString(decision.question) ||
             (!IsInPrefix(schedule, root.options()) &&
              Precedes(wish.label.move.pass, decision.question.pass));
    });
    if (due == wishes.end()) {
      if (finished) return amendment;
      take(std::ranges::max(decision.choices, {}, &transforms::Choice::prior));
      continue;
    }
    const Wish wish = std::move(*due);
    wishes.erase(due);
    const auto is_replaced = [&](const Wish& other) { return other.Decision() == wish.Decision(); };
    // A move that nothing asks about is declined by not making it.
    const bool unasked = finished || wish.Decision() != ToString(decision.question);
    if (wish.is_change && wish.label.declines && unasked &&
        std::erase_if(wishes, is_replaced) > 0) {
      amendment.made.push_back(ToString(wish.label));
      continue;
    }
    absl::StatusOr<transforms::Choice> choice = Grant(wish, root, schedule, decision);
    if (choice.ok() && wish.is_change) {
      amendment.made.push_back(ToString(choice->label));
      std::erase_if(wishes, is_replaced);
    } else if (wish.is_change) {
      amendment.refusals.emplace_back(choice.status().message());
    }
    if (choice.ok()) take(*std::move(choice));
  }
}

}  // namespace lora::mcts
