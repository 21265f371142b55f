// Searches a space that was measured in full, from its journal alone: no passes, compiler or GPU.

#ifndef MCTS_STUDY_REPLAY_H_
#define MCTS_STUDY_REPLAY_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mcts/evaluate/feedback.h"
#include "mcts/search/options.h"
#include "mcts/search/value_model.h"
#include "mcts/store/journal.h"
#include "mcts/study/ordered_search.h"

namespace lora::mcts {

class Recording {
 public:
  // Of one run's entries. Fails unless they are all the paths of one tree, each with its result.
  static absl::StatusOr<Recording> Of(const Entries& entries);

  // The best speedup so far after each trial, until the space is exhausted or `trials` are spent.
  // As on a GPU, several are in flight.
  std::vector<double> Replay(const SearchOptions& options, const Scoring& scoring,
                             const ValueModel& warm_start, int trials) const;

  const Results& results() const { return results_; }

 private:
  class Position;

  struct Fork {
    Answer answer;  // The one that leads here.
    double prior = 0;
    double amount = 0;
    std::vector<int> children;
    std::string key;  // Of a leaf's program; empty for a dead end.
  };

  void Add(const JournalEntry& entry);
  absl::Status CheckWhole() const;

  std::vector<Fork> forks_{1};  // The root comes first.
  Results results_;
};

}  // namespace lora::mcts

#endif  // MCTS_STUDY_REPLAY_H_
