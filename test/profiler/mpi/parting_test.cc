// No rank may close its link while rank 0 could still abort the job.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "profiler/mpi/serving.h"
#include "profiler/mpi/team.h"

namespace lora::profiler {
namespace {

using testing::ElementsAre;

constexpr int kSilence = -1;

// One of three ranks. Each poll brings a goodbye from the next of `speakers`, or silence.
class ScriptedLink : public Link {
 public:
  ScriptedLink(int rank, std::deque<int> speakers) : rank_(rank), speakers_(std::move(speakers)) {}

  int rank() const override { return rank_; }
  int size() const override { return 3; }

  void Send(int to, std::string bytes) override {
    if (bytes == ranks::Encode(ranks::Goodbye{})) events_.push_back(absl::StrCat("to ", to));
  }

  std::optional<Parcel> Poll() override {
    if (speakers_.empty()) return std::nullopt;
    const int from = speakers_.front();
    speakers_.pop_front();
    if (from == kSilence) return std::nullopt;
    events_.push_back(absl::StrCat("from ", from));
    return Parcel{from, ranks::Encode(ranks::Goodbye{})};
  }

  void Abort() override { events_.emplace_back("abort"); }

  const std::vector<std::string>& events() const { return events_; }

 private:
  int rank_;
  std::deque<int> speakers_;
  std::vector<std::string> events_;
};

std::vector<std::string> Dismiss(std::deque<int> speakers) {
  ScriptedLink link(0, std::move(speakers));
  std::ostringstream log;
  { const Team team(link, log); }
  return link.events();
}

TEST(PartingTest, RankZeroLetsTheOthersLeaveOnceAllHaveAnswered) {
  EXPECT_THAT(Dismiss({1, kSilence, 2}),
              ElementsAre("to 1", "to 2", "from 1", "from 2", "to 1", "to 2"));
}

TEST(PartingTest, RankZeroLetsNoneLeaveBeforeAnAbort) {
  EXPECT_THAT(Dismiss({1}), ElementsAre("to 1", "to 2", "from 1", "abort"));
}

TEST(PartingTest, ARankThatHasAnsweredStaysUntilItMayLeave) {
  ScriptedLink link(1, {0, kSilence, kSilence, 0});
  ServeRankZero(link, "no_worker", /*interrupted=*/false);
  EXPECT_THAT(link.events(), ElementsAre("from 0", "to 0", "from 0"));
}

}  // namespace
}  // namespace lora::profiler
