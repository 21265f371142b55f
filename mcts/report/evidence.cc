// Why one plan beats another: the readings of the kernel that a move changed.

#include <algorithm>
#include <cmath>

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
constexpr double kIdleShare = 0.5;  // Of its time on another family, under which a kernel idles.
constexpr size_t kHighlights = 3;

// A counter's weight is its change, from 0 to 1. These rank the other readings among them.
constexpr double kWeightOfLimit = 1;
constexpr double kWeightOfSpills = 0.2;
constexpr double kWeightOfLaunch = 0.01;

struct Figure {
  std::string name;
  std::string text;
  double value = 0;
  double telling = 0;  // The least change that may be a cause.
  double weight = 0;   // Of such a change. 0 for a counter.
};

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

std::vector<Figure> FiguresOf(const Counters* counters, const KernelRecord* launch) {
  std::vector<Figure> figures;
  const auto share = [&](const std::string& name, double value) {
    figures.push_back({name, absl::StrFormat("%.0f%%", 100 * value), value, kTellingShare});
  };
  const auto count = [&](const char* name, double value, double telling = 1,
                         double weight = kWeightOfLaunch) {
    figures.push_back({name, absl::StrFormat("%.0f", value), value, telling, weight});
  };
  if (counters != nullptr) {
    figures.push_back({"limited by", ToString(Diagnose(*counters)), 0, 0, kWeightOfLimit});
    share("tensor pipe", counters->tensor);
    share("FMA pipe", counters->fma);
    share("instruction issue", counters->issue);
    share("shared memory", counters->shared);
    share("L2", counters->l2);
    share("DRAM", counters->dram);
    share("bank conflicts", counters->bank_conflicts);
    share("occupancy", counters->occupancy);
    for (const auto& [reason, value] : counters->stalls) share("stalled on " + reason, value);
  }
  if (launch == nullptr) return figures;
  figures.push_back({"ms", absl::StrFormat("%.3f", launch->ms), launch->ms,
                     kTellingTime * launch->ms, kWeightOfLaunch});
  count("registers", launch->registers);
  count("spilled bytes", launch->local_bytes, kTellingSpill, kWeightOfSpills);
  count("shared bytes", launch->shared_bytes);
  count("threads", launch->threads);
  count("blocks", launch->blocks);
  return figures;
}

}  // namespace

std::vector<std::string> Evidence::Highlights() const {
  std::vector<Reading> sorted = readings;
  std::ranges::stable_sort(sorted, std::greater(), &Reading::weight);
  std::vector<std::string> highlights;
  for (const Reading& reading : sorted) {
    if (reading.weight == 0 || highlights.size() == kHighlights) break;
    highlights.push_back(absl::StrCat(reading.name, " ", reading.rival, " → ", reading.winner));
  }
  return highlights;
}

Evidence Compare(const JournalEntry& rival, const JournalEntry& winner,
                 const std::string& decision) {
  const std::string kernel = KernelFor(winner, decision);
  const std::string family = FamilyFor(winner, kernel);
  const bool was_read = winner.timings.empty() || family == winner.timings[0].family;
  const Counters* theirs = was_read ? Named(rival.counters, &Counters::kernel, kernel) : nullptr;
  const Counters* ours = was_read ? Named(winner.counters, &Counters::kernel, kernel) : nullptr;
  const std::vector<Figure> before = FiguresOf(theirs, LaunchOf(rival, kernel, family));
  Evidence evidence{kernel, family, theirs && ours};
  for (const Figure& after : FiguresOf(ours, LaunchOf(winner, kernel, family))) {
    Reading& reading = evidence.readings.emplace_back(Reading{after.name, "", after.text});
    const auto other = std::ranges::find(before, after.name, &Figure::name);
    if (other == before.end()) continue;
    reading.rival = other->text;
    const double change = std::abs(after.value - other->value);
    if (other->text != after.text && change >= after.telling)
      reading.weight = after.weight > 0 ? after.weight : change;
  }
  return evidence;
}

}  // namespace lora::mcts
