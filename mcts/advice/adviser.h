// Asks a language model for moves while the search goes on, and has the trees try them.

#ifndef MCTS_ADVICE_ADVISER_H_
#define MCTS_ADVICE_ADVISER_H_

#include <future>
#include <thread>

#include "mcts/advice/chat.h"
#include "mcts/advice/prompt.h"
#include "mcts/search/forest.h"
#include "mcts/tuner/file_kind.h"

namespace lora::mcts {

// No call waits for the model. Destroying it abandons an open question.
class Adviser {
 public:
  // The forest's trees are numbered as `trees`.
  Adviser(Chat chat, const SearchSpace& space, const std::vector<Ranking>& trees, std::ostream& log)
      : chat_(std::move(chat)), space_(space), trees_(trees), log_(log) {}

  void Hear(const JournalEntry& entry);
  // Passes on an answer that has come, or else asks a question if it is time for one.
  void Poll(Forest& forest);

  // What the advice came to, in a line.
  std::string Summary() const;

 private:
  void Ask();
  void Follow(const std::string& reply, Forest& forest);

  const Chat chat_;
  const SearchSpace& space_;
  const std::vector<Ranking>& trees_;
  std::ostream& log_;

  std::map<std::string, TreeHistory> histories_;  // By the tree's name.
  std::string latest_tree_;                       // With a result, and a trial that has passed.
  std::string asked_about_;
  int results_until_question_ = 1;
  int failures_in_a_row_ = 0;

  int questions_ = 0;
  int answers_ = 0;
  size_t moves_ = 0;
  size_t refused_ = 0;
  int trials_ = 0;
  int records_ = 0;  // Trials that beat their tree's best.

  std::future<absl::StatusOr<std::string>> reply_;
  std::jthread asking_;
};

}  // namespace lora::mcts

#endif  // MCTS_ADVICE_ADVISER_H_
