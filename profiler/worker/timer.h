// Times work on the GPU, by the best means to be had.

#ifndef PROFILER_WORKER_TIMER_H_
#define PROFILER_WORKER_TIMER_H_

#include <cuda_runtime.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "profiler/result.h"

namespace lora::profiler::worker {

struct Sample {
  double ms = 0;       // From the start of the first kernel, copy or fill to the end of the last.
  double busy_ms = 0;  // The same without the gaps, where the timer can tell.
  std::vector<KernelRecord> kernels;  // In the order of their launches.
};

class Timer {
 public:
  virtual ~Timer() = default;

  virtual std::string Name() const = 0;
  // Waits for the device, runs `work`, and waits again. Throws if the device faults.
  virtual Sample Time(const std::function<void()>& work) = 0;
  // Off, it leaves CUPTI to the counters, and cannot time.
  virtual void Record(bool /*on*/) {}
};

// CUPTI's activity records. Throws the reason if they are not to be had.
std::unique_ptr<Timer> MakeCuptiTimer();

// A pair of events on the default stream.
std::unique_ptr<Timer> MakeEventTimer();

// The wall clock, for work on the CPU.
std::unique_ptr<Timer> MakeClockTimer();

// Throws "<action>: <CUDA's description>" unless `error` is success.
void Require(cudaError_t error, const char* action);

}  // namespace lora::profiler::worker

#endif  // PROFILER_WORKER_TIMER_H_
