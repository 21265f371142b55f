// The threads behind a profiler, and the way back to its caller.

#ifndef PROFILER_JOBS_H_
#define PROFILER_JOBS_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "profiler/profiler.h"

namespace lora::profiler {

// Starts jobs in the order in which they were posted. Its destructor waits for those that have
// started, and drops the rest.
class JobQueue {
 public:
  explicit JobQueue(int threads);

  void Post(std::function<void()> job);

 private:
  void Work(const std::stop_token& closing);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::jthread> threads_;
};

// Where jobs leave their results.
class Mailbox {
 public:
  // For work that starts now. It is stopped by the next Abandon.
  std::stop_token Wanted();
  void Abandon();

  // Does nothing if the work has been abandoned.
  void Deliver(int64_t ticket, absl::StatusOr<Result> result, const std::stop_token& wanted);
  absl::StatusOr<std::optional<Finished>> Await(absl::Duration timeout);

 private:
  std::mutex mutex_;
  std::condition_variable delivered_;
  std::stop_source source_;
  std::deque<absl::StatusOr<Finished>> results_;
};

// Calls `work` with 0 .. count - 1, on up to `threads` threads. Requests the stop that `work` is
// given at `deadline`, and then fails with DeadlineExceeded.
absl::Status ForEachInParallel(
    size_t count, int threads, absl::Time deadline,
    const std::function<absl::Status(size_t, const std::stop_token&)>& work);

}  // namespace lora::profiler

#endif  // PROFILER_JOBS_H_
