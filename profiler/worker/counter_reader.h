// Reads the first GPU's counters, through the profiling API that CUDA 12.4 and 13 have in common.

#ifndef PROFILER_WORKER_COUNTER_READER_H_
#define PROFILER_WORKER_COUNTER_READER_H_

#include <functional>
#include <memory>
#include <vector>

#include "profiler/result.h"

namespace lora::profiler::worker {

// Both functions throw the reason for any failure, such as a driver that keeps counters for root.
class CounterReader {
 public:
  static std::unique_ptr<CounterReader> Open();
  virtual ~CounterReader() = default;

  // Runs `work` several times, one kernel at a time. It must launch just `kernels`, in that order.
  virtual std::vector<Counters> Read(const std::function<void()>& work,
                                     const std::vector<KernelRecord>& kernels) = 0;
};

}  // namespace lora::profiler::worker

#endif  // PROFILER_WORKER_COUNTER_READER_H_
