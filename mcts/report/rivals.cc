#include "mcts/report/rivals.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

namespace lora::mcts {
namespace {

// A decision's name, and how often its line has met that name before.
using Question = std::pair<std::string_view, int>;
using Positions = std::map<Question, size_t>;

Positions PositionsOf(const Line& line) {
  Positions positions;
  for (size_t i = 0; i < line.size(); ++i) {
    Question question{line[i].decision, 0};
    while (!positions.emplace(question, i).second) ++question.second;
  }
  return positions;
}

struct Difference {
  std::optional<size_t> position;  // In the winner's line, if both lines met the decision.
  const Answer* answer = nullptr;  // The other line's; the winner's if only that met the decision.
  bool absent = false;             // The other line did not meet it.
};

std::vector<Difference> Differences(const Line& winner, const Positions& winners,
                                    const Line& other) {
  std::vector<Difference> differences;
  const Positions others = PositionsOf(other);
  for (const auto& [question, position] : others) {
    const Answer& answer = other[position];
    if (const auto shared = winners.find(question); shared == winners.end()) {
      if (IsMove(answer)) differences.push_back({.answer = &answer});
    } else if (winner[shared->second].label != answer.label) {
      differences.push_back({shared->second, &answer});
    }
  }
  for (const auto& [question, position] : winners) {
    if (others.contains(question) || !IsMove(winner[position])) continue;
    differences.push_back({.answer = &winner[position], .absent = true});
  }
  return differences;
}

// The least is the best yardstick.
auto Rank(const JournalEntry& outcome, size_t other_differences, const Answer& answer) {
  return std::tuple(outcome.reward <= 0, other_differences, IsMove(answer), -outcome.reward);
}

auto Rank(const Rival& rival) {
  return Rank(*rival.outcome, rival.other_differences.size(), rival.answer);
}

Rival RivalOf(const JournalEntry& winner, const JournalEntry& outcome, const Difference& at,
              const std::vector<Difference>& differences) {
  Rival rival{*at.answer, &outcome};
  for (const Difference& other : differences) {
    if (&other == &at) continue;
    rival.other_differences.push_back(other.absent ? "no " + other.answer->decision
                                                   : other.answer->label);
  }
  if (outcome.reward > 0) rival.gain = winner.reward / outcome.reward - 1;
  return rival;
}

}  // namespace

std::vector<std::vector<Rival>> FindRivals(const TreeRecord& tree, const JournalEntry& winner) {
  const Positions positions = PositionsOf(winner.line);
  std::vector<std::vector<Rival>> rivals(winner.line.size());
  for (const Attempt& attempt : tree.attempts) {
    // A merged line whose twin never finished says nothing.
    if (attempt.outcome->verdict == kMergedVerdict) continue;
    const auto differences = Differences(winner.line, positions, attempt.entry->line);
    for (const Difference& difference : differences) {
      if (!difference.position) continue;
      std::vector<Rival>& known = rivals[*difference.position];
      const auto same = std::ranges::find(known, *difference.answer, &Rival::answer);
      if (same == known.end()) {
        known.push_back(RivalOf(winner, *attempt.outcome, difference, differences));
      } else if (Rank(*attempt.outcome, differences.size() - 1, same->answer) < Rank(*same)) {
        *same = RivalOf(winner, *attempt.outcome, difference, differences);
      }
    }
  }
  for (std::vector<Rival>& known : rivals) {
    std::ranges::stable_sort(known, {}, [](const Rival& rival) { return Rank(rival); });
  }
  return rivals;
}

}  // namespace lora::mcts
