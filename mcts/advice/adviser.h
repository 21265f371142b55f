// Asks a language model for moves while the search goes on, and has the trees try them.

#ifndef MCTS_ADVICE_ADVISER_H_
#define MCTS_ADVICE_ADVISER_H_

#include <functional>
#include <future>
#include <thread>

#include "mcts/evaluate/ranking.h"
#include "mcts/search/forest.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

// From a prompt to the model's reply. It waits for that, or until it is told to stop.
using Chat = std::function<absl::StatusOr<std::string>(const std::string&, const std::stop_token&)>;

// With the server that LORA_MCTS_LLM_URL names; null if that is not set. The key goes to curl
// through a pipe, and no error quotes the server, which might quote the key.
Chat ChatFromEnvironment(const std::filesystem::path& work_dir);

struct Amendment {
  Path path;                          // To a finished schedule.
  std::vector<std::string> made;      // The changes that are on it, and were not on the old path.
  std::vector<std::string> refusals;  // Why each change that is not on it is not.
};

// Changes some choices of `path`. `changes` are labels, such as "pipeline(main, stages=5)" or "no
// unroll(main)", and need not be offered or even valid. Of two for one decision the later counts. A
// decision that has no answer takes its likeliest choice.
Amendment Amend(const ScheduleState& root, const Path& path,
                const std::vector<std::string>& changes);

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
