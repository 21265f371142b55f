#include "profiler/worker/metrics.h"

#include <stdexcept>

#if __has_include(<nvperf_cuda_host.h>)

#include <nvperf_cuda_host.h>
#include <nvperf_host.h>
#include <nvperf_target.h>

#include <cmath>
#include <utility>

#include "profiler/worker/cupti_symbols.h"

// Calls `function` on its block of parameters, given by designated initializers, and gives that
// back.
#define LORA_NVPW(function, ...)        \
  Call(LORA_CUPTI(function), #function, \
       {.structSize = function##_Params_STRUCT_SIZE __VA_OPT__(, ) __VA_ARGS__})

namespace lora::profiler::worker {
namespace {

struct Metric {
  const char* name;  // As Nsight Compute knows it.
  double Counters::*field;
  double scale = 0.01;
};

constexpr Metric kMetrics[] = {
    {"gpu__time_duration.sum", &Counters::ms, 1e-6},
    {"sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed", &Counters::tensor},
    {"sm__pipe_fma_cycles_active.avg.pct_of_peak_sustained_elapsed", &Counters::fma},
    {"smsp__issue_active.avg.pct_of_peak_sustained_elapsed", &Counters::issue},
    {"l1tex__data_pipe_lsu_wavefronts_mem_shared.avg.pct_of_peak_sustained_elapsed",
     &Counters::shared},
    {"lts__t_sectors.avg.pct_of_peak_sustained_elapsed", &Counters::l2},
    {"dram__throughput.avg.pct_of_peak_sustained_elapsed", &Counters::dram},
    {"sm__warps_active.avg.pct_of_peak_sustained_active", &Counters::occupancy},
};
constexpr char kConflicts[] = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum";
constexpr char kWavefronts[] = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum";
constexpr const char* kStalls[] = {"barrier",      "long_scoreboard",    "short_scoreboard",
                                   "mio_throttle", "math_pipe_throttle", "wait"};

std::vector<std::string> MetricNames() {
  std::vector<std::string> names;
  for (const Metric& metric : kMetrics) names.emplace_back(metric.name);
  names.insert(names.end(), {kConflicts, kWavefronts});
  for (const std::string stall : kStalls) {
    names.push_back("smsp__warp_issue_stalled_" + stall + "_per_warp_active.ratio");
  }
  return names;
}

// `values` are in the order of MetricNames.
Counters CountersOf(std::vector<double> values) {
  // A kernel too short to count anything divides by zero.
  for (double& value : values) value = std::isfinite(value) ? value : 0;
  auto value = values.begin();
  Counters counters;
  for (const Metric& metric : kMetrics) counters.*metric.field = *value++ * metric.scale;
  const double conflicts = *value++;
  const double wavefronts = *value++;
  counters.bank_conflicts = wavefronts > 0 ? std::fmin(conflicts / wavefronts, 1) : 0;
  for (const char* stall : kStalls) counters.stalls[stall] = *value++;
  return counters;
}

template <typename Params>
Params Call(NVPA_Status (*function)(Params*), const std::string& name, Params params) {
  const NVPA_Status status = function(&params);
  if (status == NVPA_STATUS_SUCCESS) return params;
  throw std::runtime_error(name + " failed with status " + std::to_string(status));
}

class HostMetrics : public Metrics {
 public:
  HostMetrics(std::string chip, Image availability)
      : chip_(std::move(chip)), availability_(std::move(availability)) {
    LORA_NVPW(NVPW_InitializeHost);
    OpenEvaluator();
    const std::vector<NVPA_RawMetricRequest> counters = RawCounters();
    Configure(counters);
    MakeDataPrefix(counters);
  }

  size_t passes() const override { return passes_; }
  const Image& configuration() const override { return configuration_; }
  const Image& data_prefix() const override { return data_prefix_; }

  std::vector<Counters> Evaluate(const Image& data) override {
    LORA_NVPW(NVPW_MetricsEvaluator_SetDeviceAttributes, .pMetricsEvaluator = evaluator_,
              .pCounterDataImage = data.data(), .counterDataImageSize = data.size());
    std::vector<Counters> kernels(
        LORA_NVPW(NVPW_CounterData_GetNumRanges, .pCounterDataImage = data.data()).numRanges);
    for (size_t i = 0; i < kernels.size(); ++i) {
      std::vector<double> values(requests_.size());
      LORA_NVPW(NVPW_MetricsEvaluator_EvaluateToGpuValues, .pMetricsEvaluator = evaluator_,
                .pMetricEvalRequests = requests_.data(), .numMetricEvalRequests = requests_.size(),
                .metricEvalRequestStructSize = NVPW_MetricEvalRequest_STRUCT_SIZE,
                .metricEvalRequestStrideSize = sizeof(NVPW_MetricEvalRequest),
                .pCounterDataImage = data.data(), .counterDataImageSize = data.size(),
                .rangeIndex = i, .isolated = true, .pMetricValues = values.data());
      kernels[i] = CountersOf(std::move(values));
    }
    return kernels;
  }

 private:
  const uint8_t* Availability() const {
    return availability_.empty() ? nullptr : availability_.data();
  }

  void OpenEvaluator() {
    evaluator_memory_.resize(LORA_NVPW(NVPW_CUDA_MetricsEvaluator_CalculateScratchBufferSize,
                                       .pChipName = chip_.c_str(),
                                       .pCounterAvailabilityImage = Availability())
                                 .scratchBufferSize);
    evaluator_ =
        LORA_NVPW(NVPW_CUDA_MetricsEvaluator_Initialize, .pScratchBuffer = evaluator_memory_.data(),
                  .scratchBufferSize = evaluator_memory_.size(), .pChipName = chip_.c_str(),
                  .pCounterAvailabilityImage = Availability())
            .pMetricsEvaluator;
    for (const std::string& name : MetricNames()) {
      try {
        LORA_NVPW(NVPW_MetricsEvaluator_ConvertMetricNameToMetricEvalRequest,
                  .pMetricsEvaluator = evaluator_, .pMetricName = name.c_str(),
                  .pMetricEvalRequest = &requests_.emplace_back(),
                  .metricEvalRequestStructSize = NVPW_MetricEvalRequest_STRUCT_SIZE);
      } catch (const std::runtime_error&) {
        throw std::runtime_error(chip_ + " has no metric " + name);
      }
    }
  }

  std::vector<NVPA_RawMetricRequest> RawCounters() const {
    std::vector<const char*> names;
    const auto list = [&] {
      return LORA_NVPW(NVPW_MetricsEvaluator_GetMetricRawDependencies,
                       .pMetricsEvaluator = evaluator_, .pMetricEvalRequests = requests_.data(),
                       .numMetricEvalRequests = requests_.size(),
                       .metricEvalRequestStructSize = NVPW_MetricEvalRequest_STRUCT_SIZE,
                       .metricEvalRequestStrideSize = sizeof(NVPW_MetricEvalRequest),
                       .ppRawDependencies = names.empty() ? nullptr : names.data(),
                       .numRawDependencies = names.size())
          .numRawDependencies;
    };
    names.resize(list());
    list();
    std::vector<NVPA_RawMetricRequest> counters;
    counters.reserve(names.size());
    for (const char* name : names) {
      counters.push_back({.structSize = NVPA_RAW_METRIC_REQUEST_STRUCT_SIZE,
                          .pMetricName = name,
                          .isolated = true,
                          .keepInstances = true});
    }
    return counters;
  }

  void Configure(const std::vector<NVPA_RawMetricRequest>& counters) {
    NVPA_RawMetricsConfig* config =
        LORA_NVPW(NVPW_CUDA_RawMetricsConfig_Create_V2, .activityKind = NVPA_ACTIVITY_KIND_PROFILER,
                  .pChipName = chip_.c_str(), .pCounterAvailabilityImage = Availability())
            .pRawMetricsConfig;
    if (!availability_.empty()) {
      LORA_NVPW(NVPW_RawMetricsConfig_SetCounterAvailability, .pRawMetricsConfig = config,
                .pCounterAvailabilityImage = Availability());
    }
    LORA_NVPW(NVPW_RawMetricsConfig_BeginPassGroup, .pRawMetricsConfig = config);
    LORA_NVPW(NVPW_RawMetricsConfig_AddMetrics, .pRawMetricsConfig = config,
              .pRawMetricRequests = counters.data(), .numMetricRequests = counters.size());
    LORA_NVPW(NVPW_RawMetricsConfig_EndPassGroup, .pRawMetricsConfig = config);
    LORA_NVPW(NVPW_RawMetricsConfig_GenerateConfigImage, .pRawMetricsConfig = config);
    const auto passes = LORA_NVPW(NVPW_RawMetricsConfig_GetNumPasses, .pRawMetricsConfig = config);
    passes_ = passes.numPipelinedPasses + passes.numIsolatedPasses;
    configuration_.resize(
        LORA_NVPW(NVPW_RawMetricsConfig_GetConfigImage, .pRawMetricsConfig = config).bytesCopied);
    LORA_NVPW(NVPW_RawMetricsConfig_GetConfigImage, .pRawMetricsConfig = config,
              .bytesAllocated = configuration_.size(), .pBuffer = configuration_.data());
    LORA_NVPW(NVPW_RawMetricsConfig_Destroy, .pRawMetricsConfig = config);
  }

  void MakeDataPrefix(const std::vector<NVPA_RawMetricRequest>& counters) {
    NVPA_CounterDataBuilder* builder =
        LORA_NVPW(NVPW_CUDA_CounterDataBuilder_Create, .pChipName = chip_.c_str(),
                  .pCounterAvailabilityImage = Availability())
            .pCounterDataBuilder;
    LORA_NVPW(NVPW_CounterDataBuilder_AddMetrics, .pCounterDataBuilder = builder,
              .pRawMetricRequests = counters.data(), .numMetricRequests = counters.size());
    data_prefix_.resize(
        LORA_NVPW(NVPW_CounterDataBuilder_GetCounterDataPrefix, .pCounterDataBuilder = builder)
            .bytesCopied);
    LORA_NVPW(NVPW_CounterDataBuilder_GetCounterDataPrefix, .pCounterDataBuilder = builder,
              .bytesAllocated = data_prefix_.size(), .pBuffer = data_prefix_.data());
    LORA_NVPW(NVPW_CounterDataBuilder_Destroy, .pCounterDataBuilder = builder);
  }

  const std::string chip_;
  const Image availability_;
  Image evaluator_memory_;
  NVPW_MetricsEvaluator* evaluator_ = nullptr;  // It lives in that memory.
  std::vector<NVPW_MetricEvalRequest> requests_;
  size_t passes_ = 0;
  Image configuration_;
  Image data_prefix_;
};

}  // namespace

std::unique_ptr<Metrics> Metrics::For(const std::string& chip, const Image& availability) {
  return std::make_unique<HostMetrics>(chip, availability);
}

}  // namespace lora::profiler::worker

#else

namespace lora::profiler::worker {

std::unique_ptr<Metrics> Metrics::For(const std::string&, const Image&) {
  throw std::runtime_error("the worker was built without nvperf_cuda_host.h");
}

}  // namespace lora::profiler::worker

#endif
