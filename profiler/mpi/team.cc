#include "profiler/mpi/team.h"

#include <utility>

#include "absl/time/clock.h"
#include "ir/status.h"
#include "profiler/mpi/member.h"

namespace lora::profiler {
namespace {

// Longer than a rank waits for its worker and for nvcc, so that it can name the cause itself.
constexpr absl::Duration kAnswerTimeout = absl::Minutes(5);
constexpr absl::Duration kGoodbyeTimeout = absl::Seconds(10);

}  // namespace

Team::~Team() {
  std::set<int> present = Others();
  for (const int rank : present) Send(rank, ranks::Goodbye{});
  const absl::Time deadline = absl::Now() + kGoodbyeTimeout;
  while (!present.empty()) {
    const std::optional<Parcel> parcel = Await(deadline);
    if (!parcel) {
      log_ << "Aborting, since " << NameOf(*present.begin()) << " does not answer\n";
      link_.Abort();
      return;
    }
    const absl::StatusOr<Letter> letter = Read(*parcel);
    if (letter.ok() && std::holds_alternative<ranks::Goodbye>(letter->message)) {
      present.erase(letter->from);
    }
  }
  // Only now may they close their links, since there will be no abort.
  for (const int rank : Others()) Send(rank, ranks::Goodbye{});
}

std::string Team::NameOf(int rank) const {
  const auto host = hosts_.find(rank);
  return absl::StrCat("rank ", rank, host == hosts_.end() ? "" : " on " + host->second);
}

absl::StatusOr<std::vector<ranks::Introduction>> Team::Meet() {
  std::vector<ranks::Introduction> introductions(size());
  LORA_RETURN_IF_ERROR(
      GatherDuring([&] { introductions[0] = ranks::Introduce(); }, Others(), introductions));
  for (int rank = 0; rank < size(); ++rank) hosts_[rank] = introductions[rank].host;
  return introductions;
}

absl::StatusOr<std::optional<Team::Letter>> Team::Poll() {
  const std::optional<Parcel> parcel = link_.Poll();
  if (!parcel) return std::optional<Letter>();
  LORA_ASSIGN_OR_RETURN(Letter letter, Read(*parcel));
  return std::optional(std::move(letter));
}

absl::Status Team::OutOfTurn(int rank) const {
  return Invalid(NameOf(rank), " spoke out of turn; ", ranks::kSameBuildCure);
}

absl::StatusOr<Team::Letter> Team::Read(const Parcel& parcel) const {
  const auto blame = [&](absl::string_view cause) {
    return absl::UnavailableError(absl::StrCat(NameOf(parcel.from), ": ", cause));
  };
  absl::StatusOr<ranks::Message> message = ranks::Decode(parcel.bytes);
  if (!message.ok()) return blame(message.status().message());
  if (const auto* failure = std::get_if<ranks::Failure>(&*message)) return blame(failure->cause);
  return Letter{parcel.from, *std::move(message)};
}

// It hears everyone out even after a failure, since a rank that is still busy cannot say goodbye.
absl::StatusOr<std::vector<Team::Letter>> Team::AwaitEach(std::set<int> asked) {
  const absl::Time deadline = absl::Now() + kAnswerTimeout;
  std::vector<Letter> letters;
  absl::Status status;
  while (!asked.empty()) {
    const std::optional<Parcel> parcel = Await(deadline);
    if (!parcel) {
      status.Update(
          absl::UnavailableError(absl::StrCat(NameOf(*asked.begin()), " did not answer within ",
                                              absl::FormatDuration(kAnswerTimeout))));
      break;
    }
    asked.erase(parcel->from);
    absl::StatusOr<Letter> letter = Read(*parcel);
    status.Update(letter.status());
    if (letter.ok()) letters.push_back(*std::move(letter));
  }
  LORA_RETURN_IF_ERROR(status);
  return letters;
}

std::optional<Parcel> Team::Await(absl::Time deadline) {
  while (true) {
    std::optional<Parcel> parcel = link_.Poll();
    if (parcel || absl::Now() > deadline) return parcel;
    absl::SleepFor(ranks::kPollInterval);
  }
}

std::set<int> Team::Others() const {
  std::set<int> others;
  for (int rank = 1; rank < size(); ++rank) others.insert(rank);
  return others;
}

}  // namespace lora::profiler
