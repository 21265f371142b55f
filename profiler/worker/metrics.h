// Which metrics make up `Counters`, and NVIDIA's host library, which turns them into a chip's raw
// counters and back. None of this needs a GPU.

#ifndef PROFILER_WORKER_METRICS_H_
#define PROFILER_WORKER_METRICS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "profiler/result.h"

namespace lora::profiler::worker {

using Image = std::vector<uint8_t>;  // One of CUPTI's opaque blocks of data.

class Metrics {
 public:
  // `chip` is such as "GH100". `availability` may be empty. Throws the reason for any failure.
  static std::unique_ptr<Metrics> For(const std::string& chip, const Image& availability);
  virtual ~Metrics() = default;

  // How often a kernel has to run for all of them to be counted.
  virtual size_t passes() const = 0;
  virtual const Image& configuration() const = 0;
  virtual const Image& data_prefix() const = 0;

  // One nameless entry for each kernel that `data` has counts of.
  virtual std::vector<Counters> Evaluate(const Image& data) = 0;
};

}  // namespace lora::profiler::worker

#endif  // PROFILER_WORKER_METRICS_H_
