// Finds races by remembering who last touched each element. A race shows whichever of its two
// threads runs first, so one schedule is enough.

#ifndef IR_INTERPRETER_RACES_H_
#define IR_INTERPRETER_RACES_H_

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"

namespace lora::ir::interpreter {

// For each agent of a block, the latest of its times that is known to be past. The agents are the
// threads, and then the mbarriers, each of which stands for the copies that report to it.
using Clock = std::vector<int>;

// Who touches memory, and when.
struct Touch {
  int block = 0;
  int time = 0;    // On its own clock, which moves on whenever others are told of it.
  int agent = -1;  // Nobody.
};

// A touch that is being made.
struct Moment : Touch {
  const Clock& past;
  int team = 0;  // Threads of one team synchronise at the same points.

  // Whether nothing orders the two. Blocks are never ordered.
  bool RacesWith(const Touch& earlier) const {
    if (earlier.agent < 0) return false;
    return earlier.block != block || (earlier.agent != agent && past[earlier.agent] < earlier.time);
  }
};

struct Hazard {
  enum class Kind { kRead, kWrite, kAtomic, kMoveInFlight, kReadInFlight };

  Kind kind;
  Touch earlier;
};

// Touches that do not race with each other. If any of them races with a later one, then so does
// one of the two that are kept of its team.
class Crowd {
 public:
  void Add(const Moment& now) {
    if (now.team >= std::ssize(teams_)) teams_.resize(now.team + 1);
    auto& [last, rival] = teams_[now.team];
    const bool rival_is_for_good = rival.agent >= 0 && rival.block != now.block;
    if (now.RacesWith(last) && !rival_is_for_good) rival = last;
    last = now;
  }

  // Null if none of those that are kept matches.
  template <typename Predicate>
  const Touch* Find(const Predicate& matches) const {
    for (const auto& [last, rival] : teams_) {
      if (matches(last)) return &last;
      if (matches(rival)) return &rival;
    }
    return nullptr;
  }

  const Touch* Racing(const Moment& now) const {
    return Find([&](const Touch& earlier) { return now.RacesWith(earlier); });
  }

 private:
  struct Team {
    Touch last;
    Touch rival;  // One that nothing orders with the last.
  };

  absl::InlinedVector<Team, 1> teams_;
};

// Of one element, through one kernel. Blocks must run one after another.
class History {
 public:
  // These record the access, or give the earlier one that it races with.
  std::optional<Hazard> Read(const Moment& now) {
    if (auto hazard = RacingWrite(now)) return hazard;
    if (const Touch* other = atomics_.Racing(now)) return Hazard{Hazard::Kind::kAtomic, *other};
    reads_.Add(now);
    return std::nullopt;
  }

  std::optional<Hazard> UpdateAtomically(const Moment& now) {
    if (auto hazard = RacingWrite(now)) return hazard;
    if (const Touch* other = reads_.Racing(now)) return Hazard{Hazard::Kind::kRead, *other};
    atomics_.Add(now);
    return std::nullopt;
  }

  std::optional<Hazard> Write(const Moment& now, bool async) {
    if (auto hazard = RacingWrite(now)) return hazard;
    if (const Touch* other = reads_.Racing(now)) return Hazard{Hazard::Kind::kRead, *other};
    if (const Touch* other = atomics_.Racing(now)) return Hazard{Hazard::Kind::kAtomic, *other};
    if (readers_ > 0) return Hazard{Hazard::Kind::kReadInFlight, now};
    write_ = now;
    in_flight_ = async;
    return std::nullopt;
  }

  // An asynchronous write counts as made at the wait that retires it, or by its mbarrier.
  void Land(const Touch& now) {
    write_ = now;
    in_flight_ = false;
  }

  // Counts the asynchronous reads that no wait has retired. No barrier orders a write after those.
  void AddReaders(int readers) { readers_ += readers; }

 private:
  std::optional<Hazard> RacingWrite(const Moment& now) const {
    if (in_flight_) return Hazard{Hazard::Kind::kMoveInFlight, write_};
    if (now.RacesWith(write_)) return Hazard{Hazard::Kind::kWrite, write_};
    return std::nullopt;
  }

  Touch write_;
  Crowd reads_;
  Crowd atomics_;
  bool in_flight_ = false;
  int readers_ = 0;
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_RACES_H_
