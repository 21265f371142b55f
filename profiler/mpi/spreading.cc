#include "profiler/mpi/spreading.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "ir/text/print.h"
#include "profiler/mpi/handshake.h"

namespace lora::profiler {
namespace {

class SpreadingProfiler : public Profiler {
 public:
  SpreadingProfiler(Team& team, ranks::Roster roster)
      : team_(team), roster_(std::move(roster)), loads_(team.size()), finished_(team.size()) {}

  ~SpreadingProfiler() override {
    team_.log() << "Trials by rank: " << absl::StrJoin(finished_, ", ") << "\n";
  }

  const Platform& platform() const override { return roster_.platform; }

  int Capacity() const override {
    return std::accumulate(roster_.capacities.begin(), roster_.capacities.end(), 0);
  }

  absl::StatusOr<std::vector<ir::Case>> Survey(const Workload& workload) override {
    return roster_.own->Survey(workload);
  }

  void Submit(int64_t ticket, const ir::Program& lowered, const Workload& workload) override {
    const int rank = LeastBusy();
    const int64_t serial = submitted_++;
    flights_[serial] = {ticket, rank};
    ++loads_[rank];
    if (rank == 0) return roster_.own->Submit(serial, lowered, workload);
    const std::string text = ir::ToString(lowered);
    team_.Send(rank, ranks::Trial{serial, text, ranks::Fingerprint(text), workload});
  }

  absl::StatusOr<std::optional<Finished>> Await(absl::Duration timeout) override {
    const absl::Time deadline = absl::Now() + timeout;
    LORA_RETURN_IF_ERROR(Collect(absl::ZeroDuration()));
    while (landed_.empty() && absl::Now() < deadline) {
      LORA_RETURN_IF_ERROR(Collect(std::min(ranks::kPollInterval, deadline - absl::Now())));
    }
    if (landed_.empty()) return std::optional<Finished>();
    std::optional first = std::move(landed_.front());
    landed_.pop_front();
    return first;
  }

  void Abandon() override {
    roster_.own->Abandon();
    for (int rank = 1; rank < team_.size(); ++rank) {
      if (loads_[rank] > 0) team_.Send(rank, ranks::Abandonment{});
    }
    flights_.clear();
    landed_.clear();
    std::fill(loads_.begin(), loads_.end(), 0);
  }

  absl::StatusOr<std::vector<Result>> Compare(const std::vector<ir::Program>& finalists,
                                              const Workload& workload,
                                              absl::Duration timeout) override {
    return roster_.own->Compare(finalists, workload, timeout);
  }

 private:
  struct Flight {
    int64_t ticket = 0;
    int rank = 0;
  };

  int LeastBusy() const {
    const std::vector<int>& capacities = roster_.capacities;
    int least = 0;
    for (int rank = 1; rank < team_.size(); ++rank) {
      if (loads_[rank] * capacities[least] < loads_[least] * capacities[rank]) least = rank;
    }
    return least;
  }

  // Takes all that has finished, so that no rank's results wait behind a busier one's.
  absl::Status Collect(absl::Duration wait) {
    while (true) {
      LORA_ASSIGN_OR_RETURN(const std::optional<Finished> own, roster_.own->Await(wait));
      if (own) Land(*own);
      LORA_ASSIGN_OR_RETURN(const std::optional<Team::Letter> letter, team_.Poll());
      if (letter) {
        const auto* finished = std::get_if<Finished>(&letter->message);
        if (finished == nullptr) return team_.OutOfTurn(letter->from);
        Land(*finished);
      }
      if (!own && !letter) return absl::OkStatus();
      wait = absl::ZeroDuration();
    }
  }

  void Land(const Finished& finished) {
    const auto flight = flights_.extract(finished.ticket);
    if (flight.empty()) return;  // It was abandoned on its way here.
    --loads_[flight.mapped().rank];
    ++finished_[flight.mapped().rank];
    landed_.push_back({flight.mapped().ticket, finished.result});
  }

  Team& team_;
  const ranks::Roster roster_;
  std::vector<int> loads_;  // By rank, like the next.
  std::vector<int> finished_;
  // By a number of our own, since a ticket may be used again while its old result is on its way.
  std::map<int64_t, Flight> flights_;
  int64_t submitted_ = 0;
  std::deque<Finished> landed_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Profiler>> OpenSpreading(Team& team, const ir::Problem& problem,
                                                        const Options& options) {
  LORA_ASSIGN_OR_RETURN(ranks::Roster roster, ranks::Handshake(team, problem, options));
  return std::make_unique<SpreadingProfiler>(team, std::move(roster));
}

}  // namespace lora::profiler
