#include "mcts/report/gains.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace lora::mcts {
namespace {

// A decision's name, and how often its path has met that name before.
using Question = std::pair<std::string_view, int>;

size_t MoveHash(const Answer& answer) {
  return IsMove(answer) ? std::hash<std::string>()(answer.label) : 0;
}

// A path with an outcome.
struct Contestant {
  Contestant(const Path& path, const JournalEntry* outcome) : outcome(outcome) {
    for (const Answer& answer : path) {
      Question question{answer.decision, 0};
      while (!answers.emplace(question, &answer).second) ++question.second;
      moves += MoveHash(answer);
    }
  }

  const JournalEntry* outcome;
  std::map<Question, const Answer*> answers;
  size_t moves = 0;                             // The sum of its answers' hashes.
  std::map<Question, std::string> differences;  // From the winner.
};

// What `other` chose that the winner did not, by question.
std::map<Question, std::string> Differences(const Contestant& winner, const Contestant& other) {
  std::map<Question, std::string> labels;
  for (const auto& [question, answer] : other.answers) {
    const auto own = winner.answers.find(question);
    if (own == winner.answers.end() ? IsMove(*answer) : *own->second != *answer)
      labels[question] = answer->label;
  }
  for (const auto& [question, own] : winner.answers) {
    if (IsMove(*own) && !other.answers.contains(question)) labels[question] = "no " + own->decision;
  }
  return labels;
}

// Every pair of paths that tells something of the winner's answer to `question`.
std::vector<Rival> Pairs(const Question& question, const Contestant& winner,
                         const std::vector<Contestant>& contestants) {
  const Answer& own = *winner.answers.at(question);
  // Paths that differ here alone have the same other moves, so a hash of those pairs them.
  std::map<size_t, const JournalEntry*> bases;
  for (const Contestant& each : contestants) {
    const auto met = each.answers.find(question);
    if (met == each.answers.end() || *met->second != own || each.outcome->reward <= 0) continue;
    bases.emplace(each.moves - MoveHash(own), each.outcome);
  }
  std::vector<Rival> rivals;
  for (const Contestant& each : contestants) {
    const auto met = each.answers.find(question);
    if (met == each.answers.end() || *met->second == own) continue;
    Rival& rival = rivals.emplace_back(Rival{*met->second, each.outcome, winner.outcome});
    for (const auto& [other, label] : each.differences) {
      if (other != question) rival.other_differences.push_back(label);
    }
    if (each.outcome->reward <= 0) continue;
    const auto base = bases.find(each.moves - MoveHash(rival.answer));
    if (base != bases.end() && !rival.other_differences.empty())
      rival = {rival.answer, each.outcome, base->second};
    rival.gain = rival.base->reward / each.outcome->reward - 1;
  }
  return rivals;
}

}  // namespace

std::vector<Step> StepsOf(const TreeRecord& tree, const JournalEntry& winner) {
  const Contestant best(winner.line, &winner);
  std::vector<Contestant> contestants;
  for (const auto& [entry, outcome, seconds] : tree.attempts) {
    // A merged path whose twin never finished says nothing.
    if (outcome->verdict == kMergedVerdict) continue;
    Contestant& other = contestants.emplace_back(entry->line, outcome);
    other.differences = Differences(best, other);
  }
  std::vector<Step> steps(winner.line.size());
  for (const auto& [question, answer] : best.answers) {
    Step& step = steps[answer - winner.line.data()] = {*answer};
    std::vector<Rival> pairs = Pairs(question, best, contestants);
    std::ranges::stable_sort(pairs, {}, [&](const Rival& rival) {
      return std::tuple(!rival.gain, rival.other_differences.size(), rival.base != &winner,
                        IsMove(rival.answer), -rival.outcome->reward);
    });
    for (const Rival& rival : pairs) {
      if (std::ranges::count(step.rivals, rival.answer, &Rival::answer) == 0)
        step.rivals.push_back(rival);
    }
    if (const Rival* yardstick = step.Yardstick()) {
      step.evidence = Compare(*yardstick->outcome, *yardstick->base, answer->decision);
    }
  }
  return steps;
}

}  // namespace lora::mcts
