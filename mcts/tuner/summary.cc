// A tuning run's progress and results, for people.

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "mcts/tuner/tuning_run.h"

namespace lora::mcts {
namespace {

int CountFailures(const Ranking& tree) { return absl::c_count(tree.rewards, 0.0); }

std::string Times(double ratio) { return ratio > 0 ? absl::StrFormat("%.3fx", ratio) : "-"; }

std::vector<std::string> TimedFamilies(const TuningReport& report) {
  std::vector<std::string> families;
  for (const Ranking& tree : report.trees) {
    if (tree.shortlist.empty()) continue;
    for (const profiler::Timing& timing : tree.shortlist[0].result.timings) {
      if (!absl::c_linear_search(families, timing.family)) families.push_back(timing.family);
    }
  }
  return families;
}

double TrialsPerSecond(const TuningReport& report) {
  const double seconds = absl::ToDoubleSeconds(report.search_time);
  return seconds > 0 ? (report.CountTrials() - report.recalled) / seconds : 0;
}

bool Ships(const TuningReport& report, const Ranking& tree) {
  return !tree.shortlist.empty() &&
         absl::c_any_of(report.plans, [&](const emitter::ModulePlan& plan) {
           return plan.mode == ToString(tree.size_class.mode) &&
                  (plan.name == tree.Name() || plan.trace == tree.shortlist[0].trace);
         });
}

std::string WhyItShips(const TuningReport& report, const Ranking& tree) {
  if (report.no_library) return "--no-library wants generated kernels, whatever their speed";
  if (!report.races_reference) return "the file holds one plan, and none was faster";
  return absl::StrCat(
      tree.IsEssential() ? "it serves every size" : "it may win at other sizes or on other GPUs",
      ". The file times it at each shape, and calls PyTorch where that is faster");
}

std::string SlowPlans(const TuningReport& report, const std::vector<std::string>& families) {
  std::map<std::string, std::string> names;  // By reason.
  for (const Ranking& tree : report.trees) {
    const auto loses_on = [&](const std::string& family) {
      return Speedup(tree.shortlist[0].result, kAnySize, family).value_or(1) < 1;
    };
    if (Ships(report, tree) && absl::c_any_of(families, loses_on)) {
      absl::StrAppend(&names[WhyItShips(report, tree)], "  ", tree.Name(), "\n");
    }
  }
  std::string text;
  for (const auto& [reason, trees] : names) {
    absl::StrAppend(&text, "Shipped with a figure under 1x, since ", reason, ":\n", trees);
  }
  return text;
}

}  // namespace

std::string DescribeExpectation(const Expectation& expectation, bool measured) {
  std::vector<double> means;
  std::vector<std::string> modes;
  for (const auto& [mode, speedups] : expectation) {
    means.push_back(GeometricMean(speedups));
    modes.push_back(absl::StrFormat("%.2fx in %s", means.back(), mode));
    const auto [least, most] = std::ranges::minmax(speedups);
    if (most - least >= 0.01) {
      absl::StrAppendFormat(&modes.back(), " (%.2fx to %.2fx by size)", least, most);
    }
  }
  return absl::StrCat(
      "a speedup over PyTorch of ",
      modes.size() > 1 ? absl::StrFormat("%.2fx overall: ", GeometricMean(means)) : "",
      absl::StrJoin(modes, ", and "),
      ", as the geometric mean over sizes and families. That is estimated ",
      measured ? "from the search's times." : "by a model, with no GPU.");
}

int TuningReport::CountTrials() const {
  int trials = 0;
  for (const Ranking& tree : trees) trials += tree.rewards.size();
  return trials;
}

std::string ProgressLine(const TuningReport& report, absl::Duration elapsed) {
  int failures = 0;
  // Of the first class that has a plan of each mode and kind.
  std::map<std::pair<profiler::MathMode, MainGemm>, const Ranking*> shown;
  for (const Ranking& tree : report.trees) {
    failures += CountFailures(tree);
    if (tree.shortlist.empty()) continue;
    const Ranking*& best =
        shown.try_emplace({tree.size_class.mode, tree.main}, &tree).first->second;
    if (best->size_class.name == tree.size_class.name && tree.BestSpeedup() > best->BestSpeedup())
      best = &tree;
  }
  constexpr const char* kKinds[] = {"generated", "library", "split"};
  std::string bests;
  for (const auto& [kind, tree] : shown) {
    // A name starts with the math mode, or with a layer's 16-bit dtype.
    const std::string& name = tree->size_class.name;
    absl::StrAppend(&bests, "; ", name.substr(0, name.find('_')), " ",
                    kKinds[static_cast<int>(kind.second)], " ", Times(tree->BestSpeedup()));
  }
  return absl::StrFormat("[%4d s] %d trials, %d failed, %.1f/s%s%s", absl::ToInt64Seconds(elapsed),
                         report.CountTrials(), failures, TrialsPerSecond(report), bests,
                         report.measured || bests.empty() ? "" : " (estimates)");
}

std::string Summary(const TuningReport& report) {
  int width = 0;
  for (const Ranking& tree : report.trees) width = std::max<int>(width, tree.Name().size());
  const std::vector<std::string> families = TimedFamilies(report);
  std::string text = absl::StrFormat("%-*s %6s %6s %9s", width, "tree", "trials", "failed",
                                     report.measured ? "speedup" : "estimate");
  for (const std::string& family : families) absl::StrAppendFormat(&text, " %8s", family);
  absl::StrAppendFormat(&text, " %12s %8s %8s\n", "vs first 20", "retimed", "shipped");
  std::string warnings;
  for (const Ranking& tree : report.trees) {
    absl::StrAppendFormat(&text, "%-*s %6d %6d %9s", width, tree.Name(), tree.rewards.size(),
                          CountFailures(tree), Times(tree.BestSpeedup()));
    const profiler::Result best =
        tree.shortlist.empty() ? profiler::Result() : tree.shortlist[0].result;
    for (const std::string& family : families)
      absl::StrAppendFormat(&text, " %8s", Times(Speedup(best, kAnySize, family).value_or(0)));
    absl::StrAppendFormat(&text, " %12s %8s %8s\n", Times(tree.GainOverFirstTrials()),
                          tree.retimed ? "yes" : "no", Ships(report, tree) ? "yes" : "no");
    if (tree.IsEssential() && tree.shortlist.empty()) {
      absl::StrAppend(&warnings, "No plan passed in ", tree.Name(),
                      ", so some fp32 sizes are left to the library.\n");
    }
  }
  text += SlowPlans(report, families);
  absl::StrAppendFormat(
      &text, "%s %d candidates in %.0f s, %.2f a second; the search ended as %s.\n",
      report.measured ? "Measured" : "Estimated", report.CountTrials() - report.recalled,
      absl::ToDoubleSeconds(report.search_time), TrialsPerSecond(report), report.ending);
  if (!report.advice.empty()) absl::StrAppend(&text, report.advice, "\n");
  if (report.plans.empty()) warnings = "No plan passed, so this run's file is the baseline.\n";
  absl::StrAppend(&text, warnings, report.publication, "\n");
  if (report.plans.empty()) return text;
  return absl::StrCat(text, "From this run's file, expect ",
                      DescribeExpectation(report.expectation, report.measured), "\n");
}

}  // namespace lora::mcts
