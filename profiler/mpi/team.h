// Rank 0's hold on the other ranks.

#ifndef PROFILER_MPI_TEAM_H_
#define PROFILER_MPI_TEAM_H_

#include <functional>
#include <map>
#include <optional>
#include <ostream>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "profiler/mpi/link.h"
#include "profiler/mpi/messages.h"

namespace lora::profiler {

class Team {
 public:
  struct Letter {
    int from = 0;
    ranks::Message message;
  };

  Team(Link& link, std::ostream& log) : link_(link), log_(log) {}
  Team(const Team&) = delete;
  // Dismisses the ranks, whether or not they were used. Aborts the job if one does not answer.
  ~Team();

  int size() const { return link_.size(); }
  std::ostream& log() const { return log_; }
  // "rank 2 on node7", once it has introduced itself.
  std::string NameOf(int rank) const;

  // By rank, with our own. Call it once, before anything is sent.
  absl::StatusOr<std::vector<ranks::Introduction>> Meet();

  void Send(int rank, const ranks::Message& message) { link_.Send(rank, ranks::Encode(message)); }
  // Does not wait. A rank's failure comes as an error that names the rank.
  absl::StatusOr<std::optional<Letter>> Poll();

  // Waits for an answer from each of `asked`, and puts it in that rank's place. Meanwhile another
  // thread does `own_part`: a question may not even leave while this one does not poll.
  template <typename Answer>
  absl::Status GatherDuring(const std::function<void()>& own_part, const std::set<int>& asked,
                            std::vector<Answer>& answers) {
    const std::jthread beside(own_part);
    const absl::StatusOr<std::vector<Letter>> letters = AwaitEach(asked);
    if (!letters.ok()) return letters.status();
    for (const auto& [from, message] : *letters) {
      if (!std::holds_alternative<Answer>(message)) return OutOfTurn(from);
      answers[from] = std::get<Answer>(message);
    }
    return absl::OkStatus();
  }

  absl::Status OutOfTurn(int rank) const;

 private:
  absl::StatusOr<Letter> Read(const Parcel& parcel) const;
  absl::StatusOr<std::vector<Letter>> AwaitEach(std::set<int> asked);
  std::optional<Parcel> Await(absl::Time deadline);
  std::set<int> Others() const;

  Link& link_;
  std::ostream& log_;
  std::map<int, std::string> hosts_;
};

}  // namespace lora::profiler

#endif  // PROFILER_MPI_TEAM_H_
