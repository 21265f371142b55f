// Checks plans against LibTorch, and times them.

#ifndef PROFILER_WORKER_BENCH_H_
#define PROFILER_WORKER_BENCH_H_

#include <functional>
#include <memory>

#include "profiler/protocol.h"

namespace lora::profiler::worker {

// What is thrown leaves the device in doubt, and the worker must end.
class Bench {
 public:
  // `announce` hears of each plan before it runs, and of protocol::kLibrary after. With `on_cpu`
  // the tensors are in host memory, which lets the checks be tested without a GPU.
  static std::unique_ptr<Bench> Open(bool on_cpu, std::function<void(int)> announce);
  virtual ~Bench() = default;

  virtual const protocol::Hello& hello() const = 0;
  virtual protocol::Reply Serve(const protocol::Request& request) = 0;
};

}  // namespace lora::profiler::worker

#endif  // PROFILER_WORKER_BENCH_H_
