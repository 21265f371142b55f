#include "profiler/worker/timer.h"

#include <chrono>
#include <stdexcept>

namespace lora::profiler::worker {
namespace {

class EventTimer : public Timer {
 public:
  EventTimer() {
    Require(cudaEventCreate(&start_), "creating an event");
    Require(cudaEventCreate(&end_), "creating an event");
  }
  ~EventTimer() override {
    cudaEventDestroy(start_);
    cudaEventDestroy(end_);
  }

  std::string Name() const override { return "events"; }

  Sample Time(const std::function<void()>& work) override {
    Require(cudaDeviceSynchronize(), "before the call");
    Require(cudaEventRecord(start_), "before the call");
    work();
    Require(cudaEventRecord(end_), "on the GPU");
    Require(cudaDeviceSynchronize(), "on the GPU");
    float ms = 0;
    Require(cudaEventElapsedTime(&ms, start_, end_), "reading the events");
    return {ms, ms};
  }

 private:
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

class ClockTimer : public Timer {
 public:
  std::string Name() const override { return "clock"; }

  Sample Time(const std::function<void()>& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    return {time.count(), time.count()};
  }
};

}  // namespace

std::unique_ptr<Timer> MakeEventTimer() { return std::make_unique<EventTimer>(); }

std::unique_ptr<Timer> MakeClockTimer() { return std::make_unique<ClockTimer>(); }

void Require(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string(action) + ": " + cudaGetErrorString(error));
}

}  // namespace lora::profiler::worker
