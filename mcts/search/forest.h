// Grows several trees on one evaluator. Its scheduler gives each trial to the tree that promises
// most by it, and ends the search when none promises enough. Related trees share their winners.

#ifndef MCTS_SEARCH_FOREST_H_
#define MCTS_SEARCH_FOREST_H_

#include "absl/time/time.h"
#include "mcts/search/tree.h"

namespace lora::mcts {

// The time since the run began.
using Clock = std::function<absl::Duration()>;

struct Evaluation {
  int tree = 0;
  Proposal trial;
  Feedback feedback;
};

class Evaluator {
 public:
  virtual ~Evaluator() = default;

  // How many trials in flight keep it busy.
  virtual int Capacity() const = 0;
  // Starts on a trial of the tree with that index, and returns at once.
  virtual void Submit(int tree, const Proposal& trial) = 0;
  // Hears of a dead end or a merged program, which need no evaluation.
  virtual absl::Status Skip(int tree, const Proposal& proposal) = 0;
  // The next trial to finish; nothing after `timeout`. An error ends the search.
  virtual absl::StatusOr<std::optional<Evaluation>> Await(absl::Duration timeout) = 0;
};

// A tree's place in the forest.
struct Role {
  double weight = 1;  // How much its speed counts. If it never gains, it gets 60 trials for each 1.
  int family = 0;     // Trees of one family seed each other.
  bool essential = false;  // It goes first until one of its trials has passed.
  // An earlier tree, whose kernels this one's plans hold for inputs that its trials do not time.
  // This one waits for its first winner, and takes over its answers whenever they improve.
  std::optional<int> base;
};

struct Limits {
  absl::Duration deadline = absl::InfiniteDuration();  // On the clock.
  std::optional<int> trials;
  bool exhaustive = false;  // A tree goes on, however little it promises.
};

enum class Stop { kDeadline, kTrials, kNoGain };

class Forest {
 public:
  Forest(Evaluator& evaluator, const Clock& clock, const Limits& limits)
      : evaluator_(evaluator), clock_(clock), limits_(limits) {}

  // Trees are numbered from 0, in the order in which they are added.
  void Add(Tree tree, const Role& role) { members_.push_back({std::move(tree), role}); }

  // Has that tree go along `path` before any tree proposes a path of its own.
  void Dictate(int tree, Path path, std::string proposed = "") {
    dictated_.push_back({tree, std::move(path), std::move(proposed)});
  }

  // Makes one proposal, or waits a moment for a result. Says why once the search is over; trials
  // may then still be in flight.
  absl::StatusOr<std::optional<Stop>> Step();

  const Tree& tree(int index) const { return members_[index].tree; }

 private:
  struct Member {
    Tree tree;
    Role role;
    int started = 0;
    int skipped_in_a_row = 0;
    std::vector<double> bests;        // Its best value after each result.
    int next_seeding = 0;             // The trial before which it next looks at its relatives.
    std::map<int, double> seeded_at;  // The value of the path last taken from each tree.

    double Promise() const;
  };

  struct Dictated {
    int tree = 0;
    Path path;
    std::string proposed;
  };

  std::optional<int> NextTree() const;
  bool HasNews(const Member& member, int source) const;
  bool IsDone(const Member& member) const;
  bool HasWork(const Member& member) const;
  void Seed(Member& member);
  absl::Status Start(int index);

  Evaluator& evaluator_;
  Clock clock_;
  Limits limits_;
  std::vector<Member> members_;
  std::deque<Dictated> dictated_;
  int started_ = 0;
  int in_flight_ = 0;
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_FOREST_H_
