// Finds races by remembering who last touched each element. A race shows whichever of its two
// threads runs first, so one schedule is enough.

#ifndef IR_INTERPRETER_RACES_H_
#define IR_INTERPRETER_RACES_H_

#include <optional>

namespace lora::ir::interpreter {

// Who touches memory, and when.
struct Touch {
  int block = 0;
  int epoch = 0;    // How many barriers the block has passed.
  int thread = -1;  // Nobody.

  // Whether nothing orders the two. Blocks are never ordered.
  bool RacesWith(const Touch& now) const {
    return thread >= 0 && (block != now.block || (epoch == now.epoch && thread != now.thread));
  }
};

struct Hazard {
  enum class Kind { kRead, kWrite, kAtomic, kMoveInFlight };

  Kind kind;
  Touch earlier;
};

// Touches that do not race with each other. If any of them races with a later one, then so does
// one of the two that are kept.
class Crowd {
 public:
  void Add(const Touch& now) {
    const bool rival_is_for_good = rival_.thread >= 0 && rival_.block != now.block;
    if (last_.RacesWith(now) && !rival_is_for_good) rival_ = last_;
    last_ = now;
  }

  // Null if none races with `now`.
  const Touch* Racing(const Touch& now) const {
    if (last_.RacesWith(now)) return &last_;
    return rival_.RacesWith(now) ? &rival_ : nullptr;
  }

 private:
  Touch last_;
  Touch rival_;  // One that nothing orders with the last.
};

// Of one element, through one kernel. Blocks must run one after another.
class History {
 public:
  // These record the access, or give the earlier one that it races with.
  std::optional<Hazard> Read(const Touch& now) {
    if (auto hazard = RacingWrite(now)) return hazard;
    if (const Touch* other = atomics_.Racing(now)) return Hazard{Hazard::Kind::kAtomic, *other};
    reads_.Add(now);
    return std::nullopt;
  }

  std::optional<Hazard> UpdateAtomically(const Touch& now) {
    if (auto hazard = RacingWrite(now)) return hazard;
    if (const Touch* other = reads_.Racing(now)) return Hazard{Hazard::Kind::kRead, *other};
    atomics_.Add(now);
    return std::nullopt;
  }

  std::optional<Hazard> Write(const Touch& now, bool async) {
    if (auto hazard = RacingWrite(now)) return hazard;
    if (const Touch* other = reads_.Racing(now)) return Hazard{Hazard::Kind::kRead, *other};
    if (const Touch* other = atomics_.Racing(now)) return Hazard{Hazard::Kind::kAtomic, *other};
    write_ = now;
    in_flight_ = async;
    return std::nullopt;
  }

  // An asynchronous write counts as made at the wait that retires it.
  void Land(const Touch& now) {
    write_ = now;
    in_flight_ = false;
  }

 private:
  std::optional<Hazard> RacingWrite(const Touch& now) const {
    if (in_flight_) return Hazard{Hazard::Kind::kMoveInFlight, write_};
    if (write_.RacesWith(now)) return Hazard{Hazard::Kind::kWrite, write_};
    return std::nullopt;
  }

  Touch write_;
  Crowd reads_;
  Crowd atomics_;
  bool in_flight_ = false;
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_RACES_H_
