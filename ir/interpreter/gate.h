// Any barrier of a block: it counts arrivals, and hands what they knew to those who wait.

#ifndef IR_INTERPRETER_GATE_H_
#define IR_INTERPRETER_GATE_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "ir/interpreter/races.h"

namespace lora::ir::interpreter {

// Threads that have passed the same gates share one.
using SharedClock = std::shared_ptr<const Clock>;

class Gate {
 public:
  Gate(int64_t arrivals, size_t agents)
      : arrivals_(arrivals), missing_(arrivals), gathered_(agents) {}

  int phase() const { return phase_; }
  // Whether nothing has been counted in since the last phase ended.
  bool IsIdle() const { return missing_ == arrivals_ && bytes_ == 0; }

  // Whoever passes the present phase will know these.
  void Tell(const Touch& touch) { gathered_[touch.agent] = touch.time; }
  void Tell(const SharedClock& past) {
    if (std::exchange(last_told_, past) != past) Join(gathered_, *past);
  }

  // Announced bytes count up, and landed ones down. False if there are more arrivals than wanted.
  bool Count(int64_t arrivals, int64_t bytes = 0) {
    missing_ -= arrivals;
    bytes_ += bytes;
    if (missing_ == 0 && bytes_ == 0) {
      ++phase_;
      missing_ = arrivals_;
      ended_ = gathered_;
      last_passed_ = nullptr;
    }
    return missing_ >= 0;
  }

  // Adds what the ended phases were told to `past`.
  void Pass(SharedClock& past) {
    if (std::exchange(last_passed_, past) != past) {
      Clock joined = *past;
      Join(joined, ended_);
      last_result_ = std::make_shared<const Clock>(std::move(joined));
    }
    past = last_result_;
  }

 private:
  static void Join(Clock& into, const Clock& other) {
    for (size_t i = 0; i < other.size(); ++i) into[i] = std::max(into[i], other[i]);
  }

  int64_t arrivals_;
  int64_t missing_;
  int64_t bytes_ = 0;
  int phase_ = 0;
  Clock gathered_;
  Clock ended_;
  // Neighbours mostly bring the same clock, which is then joined once.
  SharedClock last_told_;
  SharedClock last_passed_;
  SharedClock last_result_;
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_GATE_H_
