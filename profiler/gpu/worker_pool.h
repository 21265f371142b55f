// A worker on each GPU. All are of one model, so that their times can be compared.

#ifndef PROFILER_GPU_WORKER_POOL_H_
#define PROFILER_GPU_WORKER_POOL_H_

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "profiler/compile/work_folder.h"
#include "profiler/gpu/worker_client.h"
#include "profiler/protocol.h"

namespace lora::profiler {

// Any number of threads may ask at once.
class WorkerPool {
 public:
  // `gpus` are places in the list of visible GPUs; none stands for all. The error says why the
  // first has no worker. Any other that fails, or differs from the first, is left out.
  static absl::StatusOr<std::unique_ptr<WorkerPool>> Start(const std::filesystem::path& program,
                                                           std::vector<int> gpus,
                                                           const WorkFolder& folder);

  int size() const { return size_; }
  const protocol::Hello& hello() const { return hello_; }  // The first worker's.
  // The worker's own, and which GPUs are used or left out.
  const std::string& notice() const { return notice_; }

  // Asks the worker that has been idle longest, once there is one.
  absl::StatusOr<protocol::Reply> Ask(protocol::Request request, const std::stop_token& stop);

 private:
  WorkerPool() = default;

  int size_ = 0;
  protocol::Hello hello_;
  std::string notice_;

  std::mutex mutex_;
  std::condition_variable_any returned_;
  std::deque<std::unique_ptr<WorkerClient>> idle_;
};

}  // namespace lora::profiler

#endif  // PROFILER_GPU_WORKER_POOL_H_
