// What a language model is told of one tree, and what is taken from its reply.

#ifndef MCTS_ADVICE_PROMPT_H_
#define MCTS_ADVICE_PROMPT_H_

#include <deque>

#include "ir/problem/problem.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

struct TreeHistory {
  JournalEntry best;                  // Its reward is 0 until a trial has passed.
  std::deque<JournalEntry> latest;    // Oldest first.
  std::vector<std::string> refusals;  // Of the last advice.
};

// The passes, the problem, the best schedule with the IR and the bottleneck of its longest kernel,
// and how the latest trials differed from it.
std::string PromptFor(const ir::Problem& problem, const TreeHistory& history);

// Whatever looks like a label after the reply's last "Moves:", or else anywhere near its end.
std::vector<std::string> MovesIn(const std::string& reply);

}  // namespace lora::mcts

#endif  // MCTS_ADVICE_PROMPT_H_
