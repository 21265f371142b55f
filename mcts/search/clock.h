// Time, as something that a test can replace.

#ifndef MCTS_SEARCH_CLOCK_H_
#define MCTS_SEARCH_CLOCK_H_

#include <chrono>

#include "absl/time/time.h"

namespace lora::mcts {

class Clock {
 public:
  virtual ~Clock() = default;
  // The time since the run began.
  virtual absl::Duration Elapsed() const = 0;
};

// Starts when it is made, and ignores changes of the date.
class SteadyClock final : public Clock {
 public:
  absl::Duration Elapsed() const override {
    return absl::FromChrono(std::chrono::steady_clock::now() - start_);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace lora::mcts

#endif  // MCTS_SEARCH_CLOCK_H_
