// Our end of the worker process, which is replaced whenever a plan takes it down.

#ifndef PROFILER_GPU_WORKER_CLIENT_H_
#define PROFILER_GPU_WORKER_CLIENT_H_

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "profiler/compile/process.h"
#include "profiler/protocol.h"

namespace lora::profiler {

struct WorkerOptions {
  std::vector<std::string> arguments;
  std::filesystem::path folder;
  absl::Duration plan_timeout = absl::Seconds(5);  // For one call of a plan.
  absl::Duration counters_timeout = absl::Seconds(15);
  absl::Duration library_timeout = absl::Minutes(3);  // For the rest, such as loading LibTorch.
  std::optional<std::string> gpu;                     // Its CUDA_VISIBLE_DEVICES, if not ours.
  size_t most_plans = 1000;  // A worker unloads none, so another then takes over.
};

// For one thread at a time.
class WorkerClient {
 public:
  // The error says why the worker cannot start.
  static absl::StatusOr<std::unique_ptr<WorkerClient>> Start(WorkerOptions options);

  const protocol::Hello& hello() const { return hello_; }

  // A plan that faults, hangs or kills the worker gets that as its result, and the others are tried
  // again in a new worker. If reading counters does, the plans are tried again without, and their
  // details say why. An error means that the worker fails of itself, or Cancelled.
  absl::StatusOr<protocol::Reply> Ask(protocol::Request request, const std::stop_token& stop = {});

 private:
  explicit WorkerClient(WorkerOptions options) : options_(std::move(options)) {}

  absl::Status Launch(const std::stop_token& stop);
  absl::StatusOr<protocol::Reply> AskWithoutCounters(protocol::Request request,
                                                     const std::stop_token& stop);
  // Sets `suspect` to each plan as it starts to run, and `counting` once counters are being read.
  absl::StatusOr<protocol::Reply> Exchange(const protocol::Request& request,
                                           std::optional<size_t>& suspect, bool& counting,
                                           const std::stop_token& stop);

  const WorkerOptions options_;
  protocol::Hello hello_;
  std::unique_ptr<Process> process_;  // Null after a failure, until it is needed again.
  size_t plans_loaded_ = 0;
  std::string counters_denial_;  // Once set, they are not tried again: each failure costs a worker.
};

}  // namespace lora::profiler

#endif  // PROFILER_GPU_WORKER_CLIENT_H_
