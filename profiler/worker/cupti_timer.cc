// The timer that reads CUPTI's activity records.

#include <stdexcept>

#include "profiler/worker/timer.h"

#if __has_include(<cupti.h>)

#include <cupti.h>
#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "profiler/worker/cupti_symbols.h"

namespace lora::profiler::worker {
namespace {

// Later versions of these records only add fields at the end.
using KernelActivity = CUpti_ActivityKernel9;
using CopyActivity = CUpti_ActivityMemcpy5;
using FillActivity = CUpti_ActivityMemset4;

constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                         CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};
constexpr size_t kBufferBytes = size_t{256} << 10;
constexpr double kMsPerNs = 1e-6;

struct Activity {
  uint64_t start = 0;
  uint64_t end = 0;
  uint32_t launch = 0;  // Greater for a later one, whichever stream runs first.
  KernelRecord kernel;  // Nameless for a copy or a fill.
};

// CUPTI's callbacks take no argument of ours, and may come on a thread of its own.
std::mutex delivered_mutex;
std::vector<Activity> delivered;

// "ns::kernel<4>(float*)" gives "ns::kernel": a library's templates run to kilobytes.
std::string ShortName(const char* mangled) {
  char* demangled = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  std::string name = demangled != nullptr ? demangled : mangled;
  std::free(demangled);
  for (const std::string noise : {"void ", "(anonymous namespace)::"}) {
    if (const size_t at = name.find(noise); at != std::string::npos) name.erase(at, noise.size());
  }
  return name.substr(0, name.find_first_of("<(", 1));
}

Activity Read(const KernelActivity& kernel) {
  return {kernel.start,
          kernel.end,
          kernel.correlationId,
          {.name = kernel.name != nullptr ? kernel.name : "kernel",
           .ms = static_cast<double>(kernel.end - kernel.start) * kMsPerNs,
           .blocks = int64_t{kernel.gridX} * kernel.gridY * kernel.gridZ,
           .threads = kernel.blockX * kernel.blockY * kernel.blockZ,
           .registers = kernel.registersPerThread,
           .shared_bytes = kernel.staticSharedMemory + kernel.dynamicSharedMemory,
           .local_bytes = kernel.localMemoryPerThread}};
}

void CUPTIAPI LendBuffer(uint8_t** buffer, size_t* bytes, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *bytes = kBufferBytes;
  *max_records = 0;
}

void CUPTIAPI TakeBuffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_bytes) {
  static const auto next_record = LORA_CUPTI(cuptiActivityGetNextRecord);
  const std::lock_guard lock(delivered_mutex);
  CUpti_Activity* record = nullptr;
  while (next_record(buffer, valid_bytes, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      delivered.push_back(Read(*reinterpret_cast<const KernelActivity*>(record)));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto* copy = reinterpret_cast<const CopyActivity*>(record);
      delivered.push_back({copy->start, copy->end});
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      const auto* fill = reinterpret_cast<const FillActivity*>(record);
      delivered.push_back({fill->start, fill->end});
    }
  }
  std::free(buffer);
}

// Holds the stream back while it lives, so that a call is queued whole before it starts. Otherwise
// its gaps would be the host's, which CUPTI and the compilers slow by a tenth of a millisecond.
class Gate {
 public:
  Gate() {
    closed_ = true;
    Require(cudaLaunchHostFunc(nullptr, Wait, nullptr), "holding the stream");
  }
  Gate(const Gate&) = delete;
  ~Gate() { closed_ = false; }

 private:
  // Gives up soon, since the call may itself wait for the stream.
  static void CUDART_CB Wait(void*) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    while (closed_ && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  }

  static inline std::atomic<bool> closed_ = false;
};

class CuptiTimer final : public Timer {
 public:
  CuptiTimer() {
    // Subscribing is how one learns that another tool holds CUPTI.
    const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
    CUpti_SubscriberHandle subscriber = nullptr;
    RequireCupti(LORA_CUPTI(cuptiSubscribe)(&subscriber, ignore, nullptr), "subscribing");
    RequireCupti(LORA_CUPTI(cuptiActivityRegisterCallbacks)(LendBuffer, TakeBuffer),
                 "registering buffers");
    Record(true);
  }

  std::string Name() const override { return "cupti"; }

  void Record(bool on) override {
    const auto turn = on ? LORA_CUPTI(cuptiActivityEnable) : LORA_CUPTI(cuptiActivityDisable);
    for (const CUpti_ActivityKind kind : kKinds) RequireCupti(turn(kind), "asking for records");
  }

  Sample Time(const std::function<void()>& work) override {
    Drain("before the call");
    {
      const Gate gate;
      work();
    }
    Sample sample;
    uint64_t first_start = UINT64_MAX;
    uint64_t last_end = 0;
    for (Activity& activity : Drain("on the GPU")) {
      // A record without its times would make the call look endless, or free.
      if (activity.start == 0 || activity.end < activity.start) return {};
      first_start = std::min(first_start, activity.start);
      last_end = std::max(last_end, activity.end);
      sample.ms = static_cast<double>(last_end - first_start) * kMsPerNs;
      sample.busy_ms += static_cast<double>(activity.end - activity.start) * kMsPerNs;
      if (activity.kernel.name.empty()) continue;
      activity.kernel.name = ShortName(activity.kernel.name.c_str());
      sample.kernels.push_back(std::move(activity.kernel));
    }
    return sample;
  }

 private:
  // Everything since the last time, with the kernels in the order of their launches.
  std::vector<Activity> Drain(const char* when) {
    Require(cudaDeviceSynchronize(), when);
    RequireCupti(flush_(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), "flushing CUPTI's records");
    const std::lock_guard lock(delivered_mutex);
    std::sort(delivered.begin(), delivered.end(),
              [](const Activity& a, const Activity& b) { return a.launch < b.launch; });
    return std::exchange(delivered, {});
  }

  decltype(cuptiActivityFlushAll)* const flush_ = LORA_CUPTI(cuptiActivityFlushAll);
};

}  // namespace

std::unique_ptr<Timer> MakeCuptiTimer() { return std::make_unique<CuptiTimer>(); }

}  // namespace lora::profiler::worker

#else

std::unique_ptr<lora::profiler::worker::Timer> lora::profiler::worker::MakeCuptiTimer() {
  throw std::runtime_error("the worker was built without cupti.h");
}

#endif
