// Why one plan beats another: the readings of the kernel that a move changed.

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "mcts/report/gains.h"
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

constexpr std::pair<const char*, double Counters::*> kShares[] = {
    {"tensor pipe", &Counters::tensor},
    {"FMA pipe", &Counters::fma},
    {"instruction issue", &Counters::issue},
    {"shared memory", &Counters::shared},
    {"L2", &Counters::l2},
    {"DRAM", &Counters::dram},
    {"bank conflicts", &Counters::bank_conflicts},
    {"occupancy", &Counters::occupancy}};

// Null if no record has that short name.
template <typename Record>
const Record* Named(const std::vector<Record>& records, std::string Record::*name,
                    const std::string& kernel) {
  const auto found =
      std::ranges::find(records, kernel, [&](auto& r) { return ShortName(r.*name); });
  return found == records.end() ? nullptr : &*found;
}

const KernelRecord* LaunchOf(const JournalEntry& entry, const std::string& kernel,
                             const std::string& family) {
  const auto timing = std::ranges::find(entry.timings, family, &profiler::Timing::family);
  return timing == entry.timings.end() ? nullptr
                                       : Named(timing->kernels, &KernelRecord::name, kernel);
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

std::string KernelFor(const JournalEntry& winner, const std::string& decision) {
  const auto moves = transforms::ParseTraceText(decision).value_or(transforms::TraceText());
  const KernelRecord* longest = nullptr;
  for (const profiler::Timing& timing : winner.timings) {
    for (const KernelRecord& kernel : timing.kernels) {
      if (moves.size() == 1 && StepOf(kernel.name) == moves[0].step) return ShortName(kernel.name);
      if (&timing == winner.timings.data() && (!longest || kernel.ms > longest->ms))
        longest = &kernel;
    }
  }
  return longest == nullptr ? "" : ShortName(longest->name);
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
  for (const auto& [name, share] : kShares) add(name, std::mem_fn(share));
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
  const auto launch =
      CompareLaunches(LaunchOf(rival, kernel, family), LaunchOf(winner, kernel, family));
  if (!winner.timings.empty() && family != winner.timings[0].family)
    return {kernel, family, launch};
  const Counters* before = Named(rival.counters, &Counters::kernel, kernel);
  const Counters* after = Named(winner.counters, &Counters::kernel, kernel);
  return {kernel, family, launch, CompareCounters(before, after), before && after};
}

}  // namespace lora::mcts
