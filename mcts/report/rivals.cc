#include "mcts/report/rivals.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

namespace lora::mcts {
namespace {

// A decision's name, and how often its path has met that name before.
using Question = std::pair<std::string_view, int>;
using Positions = std::map<Question, size_t>;

Positions PositionsOf(const Path& path) {
  Positions positions;
  for (size_t i = 0; i < path.size(); ++i) {
    Question question{path[i].decision, 0};
    while (!positions.emplace(question, i).second) ++question.second;
  }
  return positions;
}

struct Difference {
  std::optional<size_t> position;  // In the winner's path, if both paths met the decision.
  const Answer* answer = nullptr;  // The other path's; the winner's if only that met the decision.
  bool absent = false;             // The other path did not meet it.
};

std::vector<Difference> Differences(const Path& winner, const Positions& winners, const Path& other,
                                    const Positions& others) {
  std::vector<Difference> differences;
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

// A path with an outcome.
struct Contestant {
  const Path& path;
  const JournalEntry& outcome;
  Positions positions;
  size_t moves = 0;  // The sum of its answers' `MoveHash`.
};

size_t MoveHash(const Answer& answer) {
  return IsMove(answer) ? std::hash<std::string>()(answer.label) : 0;
}

class RivalFinder {
 public:
  RivalFinder(const TreeRecord& tree, const JournalEntry& winner)
      : winner_(winner), positions_(PositionsOf(winner.line)), rivals_(winner.line.size()) {
    for (const Attempt& attempt : tree.attempts) {
      // A merged path whose twin never finished says nothing.
      if (attempt.outcome->verdict == kMergedVerdict) continue;
      const Path& path = attempt.entry->line;
      contestants_.push_back({path, *attempt.outcome, PositionsOf(path)});
      for (const Answer& answer : path) contestants_.back().moves += MoveHash(answer);
    }
  }

  std::vector<std::vector<Rival>> Find() && {
    for (const Contestant& other : contestants_) CompareWithWinner(other);
    for (const auto& [question, position] : positions_) ComparePairs(question, position);
    for (std::vector<Rival>& rivals : rivals_) {
      std::ranges::stable_sort(rivals, {}, [&](const Rival& rival) {
        return Rank(rival, rival.other_differences.size());
      });
    }
    return std::move(rivals_);
  }

 private:
  // The least is the best yardstick.
  std::tuple<bool, size_t, bool, bool, double> Rank(const Rival& rival, size_t others) const {
    return {!rival.gain, others, rival.base != &winner_, IsMove(rival.answer),
            -rival.outcome->reward};
  }

  // Keeps the rival if it is the best with its answer, and then returns it.
  Rival* Offer(size_t position, Rival rival, size_t others) {
    if (rival.outcome->reward > 0) rival.gain = rival.base->reward / rival.outcome->reward - 1;
    std::vector<Rival>& known = rivals_[position];
    const auto same = std::ranges::find(known, rival.answer, &Rival::answer);
    if (same == known.end()) return &known.emplace_back(std::move(rival));
    if (Rank(rival, others) >= Rank(*same, same->other_differences.size())) return nullptr;
    *same = std::move(rival);
    return &*same;
  }

  void CompareWithWinner(const Contestant& other) {
    const auto differences = Differences(winner_.line, positions_, other.path, other.positions);
    for (const Difference& at : differences) {
      if (!at.position) continue;
      Rival* kept =
          Offer(*at.position, {*at.answer, &other.outcome, &winner_}, differences.size() - 1);
      if (kept == nullptr) continue;
      for (const Difference& also : differences) {
        if (&also == &at) continue;
        kept->other_differences.push_back(also.absent ? "no " + also.answer->decision
                                                      : also.answer->label);
      }
    }
  }

  // Paths that differ at `question` alone have the same other moves, so a hash of those pairs them.
  void ComparePairs(const Question& question, size_t position) {
    std::map<size_t, const JournalEntry*> bases;
    std::vector<std::tuple<size_t, const Answer*, const JournalEntry*>> others;
    for (const Contestant& each : contestants_) {
      const auto met = each.positions.find(question);
      if (met == each.positions.end() || each.outcome.reward <= 0) continue;
      const Answer& answer = each.path[met->second];
      const size_t other_moves = each.moves - MoveHash(answer);
      if (answer == winner_.line[position]) {
        bases.emplace(other_moves, &each.outcome);
      } else {
        others.emplace_back(other_moves, &answer, &each.outcome);
      }
    }
    for (const auto& [other_moves, answer, outcome] : others) {
      const auto base = bases.find(other_moves);
      if (base != bases.end()) Offer(position, {*answer, outcome, base->second}, 0);
    }
  }

  const JournalEntry& winner_;
  const Positions positions_;
  std::vector<Contestant> contestants_;
  std::vector<std::vector<Rival>> rivals_;
};

}  // namespace

std::vector<std::vector<Rival>> FindRivals(const TreeRecord& tree, const JournalEntry& winner) {
  return RivalFinder(tree, winner).Find();
}

}  // namespace lora::mcts
