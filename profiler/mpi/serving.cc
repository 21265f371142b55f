#include "profiler/mpi/serving.h"

#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/time/clock.h"
#include "ir/status.h"
#include "ir/text/parse.h"
#include "profiler/mpi/member.h"
#include "profiler/mpi/messages.h"

namespace lora::profiler {
namespace {

std::filesystem::path TemporaryFolder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen == nullptr || *chosen == '\0' ? "/tmp" : chosen;
}

class Server {
 public:
  Server(Link& link, const std::filesystem::path& worker)
      : link_(link), own_{.work_dir = TemporaryFolder(), .worker = worker} {}

  // After a failure it only waits. If it left, mpirun would kill rank 0 before that had published.
  void Run(const std::atomic<bool>& interrupted) {
    Send(ranks::Introduce());
    while (true) {
      if (interrupted) FailOn(absl::CancelledError("it was interrupted"));
      const std::optional<Parcel> parcel = link_.Poll();
      if (!parcel) {
        FailOn(PassOnAResult());
        continue;
      }
      const absl::StatusOr<ranks::Message> message = ranks::Decode(parcel->bytes);
      if (message.ok() && std::holds_alternative<ranks::Goodbye>(*message)) break;
      if (!failed_) FailOn(message.ok() ? Obey(*message) : message.status());
    }
    profiler_.reset();
    Send(ranks::Goodbye{});
    while (!link_.Poll()) absl::SleepFor(ranks::kPollInterval);  // For the second goodbye.
  }

 private:
  void Send(const ranks::Message& message) { link_.Send(0, ranks::Encode(message)); }

  void FailOn(const absl::Status& status) {
    if (status.ok() || std::exchange(failed_, true)) return;
    Send(ranks::Failure{std::string(status.message())});
    profiler_.reset();
  }

  absl::Status PassOnAResult() {
    if (profiler_ == nullptr) {
      absl::SleepFor(ranks::kPollInterval);
      return absl::OkStatus();
    }
    LORA_ASSIGN_OR_RETURN(const auto finished, profiler_->Await(ranks::kPollInterval));
    if (finished) Send(*finished);
    return absl::OkStatus();
  }

  absl::Status Obey(const ranks::Message& message) {
    if (std::holds_alternative<ranks::Scout>(message)) {
      Send(ranks::FindGpus(own_));
    } else if (const auto* assignment = std::get_if<ranks::Assignment>(&message)) {
      LORA_ASSIGN_OR_RETURN(profiler_, ranks::OpenAssigned(own_, *assignment));
      Send(ranks::Opened{profiler_->platform(), profiler_->Capacity()});
    } else if (const auto* trial = std::get_if<ranks::Trial>(&message); trial && profiler_) {
      return Start(*trial);
    } else if (std::holds_alternative<ranks::Abandonment>(message) && profiler_) {
      profiler_->Abandon();
    } else {
      return Invalid("a message came out of turn; ", ranks::kSameBuildCure);
    }
    return absl::OkStatus();
  }

  absl::Status Start(const ranks::Trial& trial) {
    const absl::StatusOr<ir::Program> lowered = ir::Parse(trial.program);
    if (!lowered.ok()) {
      return Invalid("it cannot read a candidate (", lowered.status().message(), "); ",
                     ranks::kSameBuildCure);
    }
    if (ranks::Fingerprint(trial.program) != trial.fingerprint) {
      return Invalid("it emits other CUDA than rank 0 does; ", ranks::kSameBuildCure);
    }
    profiler_->Submit(trial.ticket, *lowered, trial.workload);
    return absl::OkStatus();
  }

  Link& link_;
  const Options own_;
  std::unique_ptr<Profiler> profiler_;
  bool failed_ = false;
};

}  // namespace

void ServeRankZero(Link& link, const std::filesystem::path& worker,
                   const std::atomic<bool>& interrupted) {
  Server(link, worker).Run(interrupted);
}

}  // namespace lora::profiler
