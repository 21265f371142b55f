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
  enum class Kind { kRead, kWrite, kMoveInFlight };

  Kind kind;
  Touch earlier;
};

// Of one element, through one kernel. Blocks must run one after another.
class History {
 public:
  // These record the access, or give the earlier one that it races with.
  std::optional<Hazard> Read(const Touch& now) {
    if (auto hazard = RacingWrite(now)) return hazard;
    const bool rival_is_for_good = rival_read_.thread >= 0 && rival_read_.block != now.block;
    if (read_.RacesWith(now) && !rival_is_for_good) rival_read_ = read_;
    read_ = now;
    return std::nullopt;
  }

  std::optional<Hazard> Write(const Touch& now, bool async) {
    if (auto hazard = RacingWrite(now)) return hazard;
    if (read_.RacesWith(now)) return Hazard{Hazard::Kind::kRead, read_};
    if (rival_read_.RacesWith(now)) return Hazard{Hazard::Kind::kRead, rival_read_};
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
  Touch read_;
  // A read that nothing orders with the last. If any read races with a write, one of these two
  // does.
  Touch rival_read_;
  bool in_flight_ = false;
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_RACES_H_
