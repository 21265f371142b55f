#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>

#include "profiler/bottleneck.h"
#include "profiler/worker/cupti_symbols.h"
#include "profiler/worker/metrics.h"

namespace lora::profiler {
namespace {

TEST(MetricsTest, EachChipOfOursCountsThemInFewPasses) {
  try {
    worker::FindCuptiSymbol("NVPW_InitializeHost");
  } catch (const std::runtime_error& error) {
    GTEST_SKIP() << error.what();
  }
  for (const char* chip : {"GA102", "GA100", "AD102", "GH100"}) {
    EXPECT_THAT(worker::Metrics::For(chip, {})->passes(), testing::AnyOf(3, 4)) << chip;
  }
  EXPECT_THROW(worker::Metrics::For("no chip", {}), std::runtime_error);
}

TEST(BottleneckTest, NamesTheArithmeticOrElseTheGreatestLoss) {
  const std::pair<Counters, std::string> kernels[] = {
      {{.tensor = 0.85, .issue = 0.2}, "tensor pipe"},
      {{.fma = 0.78, .issue = 0.85}, "FMA pipe"},
      {{.fma = 0.5, .issue = 0.9}, "instruction issue"},
      {{.fma = 0.4, .issue = 0.5, .shared = 0.9}, "shared memory"},
      {{.fma = 0.4, .issue = 0.5, .shared = 0.9, .bank_conflicts = 0.5}, "bank conflicts"},
      {{.l2 = 0.4, .dram = 0.8}, "DRAM"},
      {{.fma = 0.41,
        .issue = 0.45,
        .occupancy = 0.25,
        .stalls = {{"long_scoreboard", 0.3}, {"barrier", 0.1}}},
       "global latency"},
      {{.fma = 0.41,
        .issue = 0.45,
        .occupancy = 0.25,
        .stalls = {{"long_scoreboard", 0.1}, {"barrier", 0.3}}},
       "barriers"},
      {{.fma = 0.41, .issue = 0.45, .occupancy = 0.06, .stalls = {{"wait", 0.1}, {"barrier", 0.2}}},
       "occupancy"},
      {{.tensor = 0.6, .occupancy = 0.12, .stalls = {{"wait", 0.4}, {"mio_throttle", 0.1}}},
       "shared latency"},
  };
  for (const auto& [counters, name] : kernels) {
    EXPECT_EQ(ToString(Diagnose(counters)), name);
    double accounted = std::max(counters.tensor, counters.fma);
    for (const auto& [cause, share] : Losses(counters)) accounted += share;
    EXPECT_NEAR(accounted, 1, 1e-12) << name;
  }
}

}  // namespace
}  // namespace lora::profiler
