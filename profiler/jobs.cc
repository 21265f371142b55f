#include "profiler/jobs.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace lora::profiler {
namespace {

// Bounded, since a condition variable adds it to the time of day.
std::chrono::nanoseconds ToWait(absl::Duration timeout) {
  return absl::ToChronoNanoseconds(
      std::clamp(timeout, absl::ZeroDuration(), absl::Hours(24 * 365)));
}

}  // namespace

JobQueue::JobQueue(int threads) {
  threads_.reserve(threads);
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& closing) { Work(closing); });
  }
}

void JobQueue::Post(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  posted_.notify_all();
}

void JobQueue::Work(const std::stop_token& closing) {
  std::unique_lock lock(mutex_);
  while (posted_.wait(lock, closing, [&] { return !jobs_.empty(); }) && !closing.stop_requested()) {
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    lock.lock();
  }
}

std::stop_token Mailbox::Wanted() {
  const std::lock_guard lock(mutex_);
  return source_.get_token();
}

void Mailbox::Abandon() {
  const std::lock_guard lock(mutex_);
  std::exchange(source_, {}).request_stop();
  results_.clear();
}

void Mailbox::Deliver(int64_t ticket, absl::StatusOr<Result> result,
                      const std::stop_token& wanted) {
  const std::lock_guard lock(mutex_);
  if (wanted.stop_requested()) return;
  if (result.ok()) {
    results_.emplace_back(Finished{ticket, *std::move(result)});
  } else {
    results_.emplace_back(result.status());
  }
  delivered_.notify_one();
}

absl::StatusOr<std::optional<Finished>> Mailbox::Await(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  if (!delivered_.wait_for(lock, ToWait(timeout), [&] { return !results_.empty(); })) {
    return std::optional<Finished>();
  }
  absl::StatusOr<Finished> first = std::move(results_.front());
  results_.pop_front();
  if (!first.ok()) return first.status();
  return std::optional(*std::move(first));
}

absl::Status ForEachInParallel(
    size_t count, int threads, absl::Time deadline,
    const std::function<absl::Status(size_t, const std::stop_token&)>& work) {
  std::mutex mutex;
  std::condition_variable progress;
  size_t done = 0;
  absl::Status status;
  std::stop_source source;
  JobQueue queue(threads);
  for (size_t i = 0; i < count; ++i) {
    queue.Post([&, i] {
      const absl::Status own = work(i, source.get_token());
      const std::lock_guard lock(mutex);
      status.Update(own);
      ++done;
      progress.notify_one();
    });
  }
  std::unique_lock lock(mutex);
  if (!progress.wait_for(lock, ToWait(deadline - absl::Now()), [&] { return done == count; })) {
    source.request_stop();
    return absl::DeadlineExceededError("the time ran out before the finalists were compared");
  }
  return status;
}

}  // namespace lora::profiler
