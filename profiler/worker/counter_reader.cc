#include "profiler/worker/counter_reader.h"

#include <stdexcept>

#if __has_include(<cupti_profiler_target.h>)

#include <cupti_profiler_target.h>
#include <cupti_target.h>

#include <string>

#include "profiler/worker/cupti_symbols.h"
#include "profiler/worker/metrics.h"
#include "profiler/worker/timer.h"

// Calls cuptiProfiler<function> on the block of parameters <block>, and gives that back.
#define LORA_PROFILER_WITH(function, block, ...)       \
  Call(LORA_CUPTI(cuptiProfiler##function), #function, \
       {.structSize = CUpti_Profiler_##block##_Params_STRUCT_SIZE __VA_OPT__(, ) __VA_ARGS__})
#define LORA_PROFILER(function, ...) LORA_PROFILER_WITH(function, function, __VA_ARGS__)
#define LORA_DATA_IMAGE(function, ...) \
  LORA_PROFILER_WITH(CounterDataImage##function, CounterDataImage_##function, __VA_ARGS__)

namespace lora::profiler::worker {
namespace {

constexpr uint32_t kMostKernels = 32;
constexpr uint32_t kLongestRangeName = 64;

template <typename Params>
Params Call(CUptiResult (*function)(Params*), const char* name, Params params) {
  RequireCupti(function(&params), name);
  return params;
}

std::unique_ptr<Metrics> MetricsOfGpu() {
  LORA_PROFILER(Initialize);
  const char* chip = Call(LORA_CUPTI(cuptiDeviceGetChipName), "GetChipName",
                          {.structSize = CUpti_Device_GetChipName_Params_STRUCT_SIZE})
                         .pChipName;
  Image availability(LORA_PROFILER(GetCounterAvailability).counterAvailabilityImageSize);
  LORA_PROFILER(GetCounterAvailability, .counterAvailabilityImageSize = availability.size(),
                .pCounterAvailabilityImage = availability.data());
  return Metrics::For(chip, availability);
}

// Holds the GPU's counters while it lives.
class Session {
 public:
  Session(Image& data, Image& scratch) {
    // CUPTI's own replay would save and restore all the GPU's memory around each kernel.
    LORA_PROFILER(BeginSession, .counterDataImageSize = data.size(),
                  .pCounterDataImage = data.data(), .counterDataScratchBufferSize = scratch.size(),
                  .pCounterDataScratchBuffer = scratch.data(), .range = CUPTI_AutoRange,
                  .replayMode = CUPTI_UserReplay, .maxRangesPerPass = kMostKernels,
                  .maxLaunchesPerPass = kMostKernels);
  }
  Session(const Session&) = delete;
  ~Session() {
    CUpti_Profiler_EndSession_Params params{CUpti_Profiler_EndSession_Params_STRUCT_SIZE};
    end_(&params);
  }

 private:
  decltype(cuptiProfilerEndSession)* const end_ = LORA_CUPTI(cuptiProfilerEndSession);
};

class CuptiCounterReader : public CounterReader {
 public:
  std::vector<Counters> Read(const std::function<void()>& work,
                             const std::vector<KernelRecord>& kernels) override {
    Clear();
    Count(work);
    std::vector<Counters> counted = metrics_->Evaluate(data_);
    if (counted.size() != kernels.size()) {
      throw std::runtime_error("CUPTI counted " + std::to_string(counted.size()) + " of " +
                               std::to_string(kernels.size()) + " kernels");
    }
    for (size_t i = 0; i < kernels.size(); ++i) counted[i].kernel = kernels[i].name;
    return counted;
  }

 private:
  void Clear() {
    const CUpti_Profiler_CounterDataImageOptions options{
        .structSize = CUpti_Profiler_CounterDataImageOptions_STRUCT_SIZE,
        .pCounterDataPrefix = metrics_->data_prefix().data(),
        .counterDataPrefixSize = metrics_->data_prefix().size(),
        .maxNumRanges = kMostKernels,
        .maxNumRangeTreeNodes = kMostKernels,
        .maxRangeNameLength = kLongestRangeName};
    data_.resize(LORA_DATA_IMAGE(CalculateSize, .sizeofCounterDataImageOptions = options.structSize,
                                 .pOptions = &options)
                     .counterDataImageSize);
    LORA_DATA_IMAGE(Initialize, .sizeofCounterDataImageOptions = options.structSize,
                    .pOptions = &options, .counterDataImageSize = data_.size(),
                    .pCounterDataImage = data_.data());
    scratch_.resize(LORA_DATA_IMAGE(CalculateScratchBufferSize,
                                    .counterDataImageSize = data_.size(),
                                    .pCounterDataImage = data_.data())
                        .counterDataScratchBufferSize);
    LORA_DATA_IMAGE(InitializeScratchBuffer, .counterDataImageSize = data_.size(),
                    .pCounterDataImage = data_.data(),
                    .counterDataScratchBufferSize = scratch_.size(),
                    .pCounterDataScratchBuffer = scratch_.data());
  }

  void Count(const std::function<void()>& work) {
    const Session session(data_, scratch_);
    LORA_PROFILER(SetConfig, .pConfig = metrics_->configuration().data(),
                  .configSize = metrics_->configuration().size(), .minNestingLevel = 1,
                  .numNestingLevels = 1, .targetNestingLevel = 1);
    do {
      LORA_PROFILER(BeginPass);
      LORA_PROFILER(EnableProfiling);
      work();
      LORA_PROFILER(DisableProfiling);
    } while (LORA_PROFILER(EndPass).allPassesSubmitted == 0);
    Require(cudaDeviceSynchronize(), "counting");
    LORA_PROFILER(FlushCounterData);
    LORA_PROFILER(UnsetConfig);
  }

  const std::unique_ptr<Metrics> metrics_ = MetricsOfGpu();
  Image data_;
  Image scratch_;
};

}  // namespace

std::unique_ptr<CounterReader> CounterReader::Open() {
  return std::make_unique<CuptiCounterReader>();
}

}  // namespace lora::profiler::worker

#else

namespace lora::profiler::worker {

std::unique_ptr<CounterReader> CounterReader::Open() {
  throw std::runtime_error("the worker was built without cupti_profiler_target.h");
}

}  // namespace lora::profiler::worker

#endif
