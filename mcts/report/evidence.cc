#include "mcts/report/evidence.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "profiler/bottleneck.h"
#include "transforms/trace_text.h"

namespace lora::mcts {
namespace {

using profiler::Counters;
using profiler::KernelRecord;

constexpr double kTellingShare = 0.03;  // Of a unit's peak, or of the warps' time.
constexpr double kTellingTime = 0.01;   // Of the kernel's time.
constexpr int kTellingSpill = 32;       // Bytes. A few come and go with any change.
constexpr double kNotableStall = 0.05;
constexpr double kIdleShare = 0.5;  // Of its time on another family, under which a kernel idles.
constexpr size_t kHighlights = 3;

// A counter's weight is its change, from 0 to 1. These rank the other readings among them.
constexpr double kWeightOfLimit = 1;
constexpr double kWeightOfSpills = 0.2;
constexpr double kWeightOfLaunch = 0.01;

struct Share {
  const char* name;
  double Counters::*value;
};

constexpr Share kShares[] = {{"tensor pipe", &Counters::tensor},
                             {"FMA pipe", &Counters::fma},
                             {"instruction issue", &Counters::issue},
                             {"shared memory", &Counters::shared},
                             {"L2", &Counters::l2},
                             {"DRAM", &Counters::dram},
                             {"bank conflicts", &Counters::bank_conflicts},
                             {"occupancy", &Counters::occupancy}};

const KernelRecord* LaunchOf(const JournalEntry& entry, const std::string& name,
                             const std::string& family) {
  const auto timing = std::ranges::find(entry.timings, family, &profiler::Timing::family);
  if (timing == entry.timings.end()) return nullptr;
  for (const KernelRecord& kernel : timing->kernels) {
    if (ShortName(kernel.name) == name) return &kernel;
  }
  return nullptr;
}

// A split plan's fast kernel, its repair and its exact kernel each return at once on some inputs.
std::string FamilyFor(const JournalEntry& entry, const std::string& kernel) {
  std::string busiest;
  double longest = -1;
  for (const profiler::Timing& timing : entry.timings) {
    const KernelRecord* launch = LaunchOf(entry, kernel, timing.family);
    const double ms = launch == nullptr ? 0 : launch->ms;
    if (kIdleShare * ms <= longest) continue;
    busiest = timing.family;
    longest = ms;
  }
  return busiest;
}

const Counters* CountersOf(const JournalEntry& entry, const std::string& name) {
  for (const Counters& counters : entry.counters) {
    if (ShortName(counters.kernel) == name) return &counters;
  }
  return nullptr;
}

std::string KernelFor(const JournalEntry& winner, const std::string& decision) {
  if (const auto moves = transforms::ParseTraceText(decision); moves.ok() && moves->size() == 1) {
    const std::string& step = moves->front().step;
    for (const profiler::Timing& timing : winner.timings) {
      for (const KernelRecord& kernel : timing.kernels) {
        if (StepOf(kernel.name) == step) return ShortName(kernel.name);
      }
    }
  }
  if (const Counters* longest = profiler::Dominant(winner.counters)) {
    return ShortName(longest->kernel);
  }
  if (winner.timings.empty() || winner.timings[0].kernels.empty()) return "";
  return ShortName(std::ranges::max(winner.timings[0].kernels, {}, &KernelRecord::ms).name);
}

// Either record may be null.
template <typename Record, typename Show>
Reading Read(const std::string& name, double weight, const Record* rival, const Record* winner,
             const Show& show) {
  Reading reading{name, rival ? show(*rival) : "", winner ? show(*winner) : ""};
  if (rival && winner && reading.rival != reading.winner) reading.weight = weight;
  return reading;
}

std::vector<Reading> CompareLaunches(const KernelRecord* rival, const KernelRecord* winner) {
  if (winner == nullptr) return {};
  const bool slower_or_faster =
      rival != nullptr && std::abs(rival->ms - winner->ms) >= kTellingTime * winner->ms;
  const bool spills =
      rival != nullptr && std::abs(rival->local_bytes - winner->local_bytes) >= kTellingSpill;
  const auto count = [&](const char* name, double weight, auto field) {
    return Read(name, weight, rival, winner,
                [&](const KernelRecord& one) { return absl::StrCat(one.*field); });
  };
  return {Read("ms", slower_or_faster ? kWeightOfLaunch : 0, rival, winner,
               [](const KernelRecord& one) { return absl::StrFormat("%.3f", one.ms); }),
          count("registers", kWeightOfLaunch, &KernelRecord::registers),
          count("spilled bytes", spills ? kWeightOfSpills : 0, &KernelRecord::local_bytes),
          count("shared bytes", kWeightOfLaunch, &KernelRecord::shared_bytes),
          count("threads", kWeightOfLaunch, &KernelRecord::threads),
          count("blocks", kWeightOfLaunch, &KernelRecord::blocks)};
}

std::vector<Reading> CompareCounters(const Counters* rival, const Counters* winner) {
  if (rival == nullptr && winner == nullptr) return {};
  std::vector<Reading> readings = {
      Read("limited by", kWeightOfLimit, rival, winner,
           [](const Counters& one) { return ToString(profiler::Diagnose(one)); })};
  const auto add = [&](const std::string& name, const auto& share) {
    const double change = rival && winner ? std::abs(share(*rival) - share(*winner)) : 0;
    readings.push_back(
        Read(name, change >= kTellingShare ? change : 0, rival, winner,
             [&](const Counters& one) { return absl::StrFormat("%.0f%%", 100 * share(one)); }));
  };
  for (const Share& share : kShares) {
    add(share.name, [&](const Counters& one) { return one.*share.value; });
  }
  std::set<std::string> reasons;
  for (const Counters* one : {rival, winner}) {
    if (one == nullptr) continue;
    for (const auto& [reason, share] : one->stalls) {
      if (share >= kNotableStall) reasons.insert(reason);
    }
  }
  for (const std::string& reason : reasons) {
    add("stalled on " + reason, [&](const Counters& one) {
      return one.stalls.contains(reason) ? one.stalls.at(reason) : 0.0;
    });
  }
  return readings;
}

}  // namespace

std::vector<std::string> Evidence::Highlights() const {
  std::vector<Reading> readings = counters;
  readings.insert(readings.end(), launch.begin(), launch.end());
  std::ranges::stable_sort(readings, std::greater(), &Reading::weight);
  std::vector<std::string> highlights;
  for (const Reading& reading : readings) {
    if (reading.weight == 0 || highlights.size() == kHighlights) break;
    highlights.push_back(absl::StrCat(reading.name, " ", reading.rival, " → ", reading.winner));
  }
  return highlights;
}

Evidence Compare(const JournalEntry& rival, const JournalEntry& winner,
                 const std::string& decision) {
  const std::string kernel = KernelFor(winner, decision);
  const std::string family = FamilyFor(winner, kernel);
  Evidence evidence{
      kernel, family,
      CompareLaunches(LaunchOf(rival, kernel, family), LaunchOf(winner, kernel, family))};
  if (winner.timings.empty() || family == winner.timings[0].family) {
    evidence.counters = CompareCounters(CountersOf(rival, kernel), CountersOf(winner, kernel));
  }
  return evidence;
}

}  // namespace lora::mcts
