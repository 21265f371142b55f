#include "mcts/report/tables.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "mcts/report/plain_text.h"
#include "profiler/bottleneck.h"

namespace lora::mcts {
namespace {

using enum Column;

constexpr size_t kCauseWidth = 300;

std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }
std::string Ms(double ms) { return absl::StrFormat("%.3f", ms); }

}  // namespace

std::string Labelled(const Findings& findings, const std::string& figure) {
  return findings.measured() ? figure : figure + " (estimate)";
}

std::string Multiple(double ratio) { return ratio > 0 ? absl::StrFormat("%.3f×", ratio) : "-"; }

Table TreesTable(const Findings& findings) {
  Table table{{{"Tree", kLiteral},
               {"Trials", kNumber},
               {"Failed", kNumber},
               {Labelled(findings, "First speedup"), kNumber},
               {Labelled(findings, "Winner's speedup"), kGauge},
               {"Retimed", kWords},
               {"Share of the limit", kNumber}}};
  for (const TreeFindings& tree : findings.trees) {
    const std::optional<Winner>& winner = tree.winner;
    const std::optional<double> share = winner ? Utilisation(winner->counters) : std::nullopt;
    table.rows.push_back(
        {tree.first().tree, absl::StrCat(tree.trials), absl::StrCat(tree.failed),
         Multiple(tree.first_speedup), winner ? Multiple(winner->result->reward) : "no winner",
         winner && winner->result->is_final ? "yes" : "no", share ? Percent(*share) : "not read"});
  }
  return table;
}

Table TimingsTable(const Findings& findings, const Winner& winner) {
  Table table{{{"d", kNumber}, {"Family", kLiteral}}};
  for (const char* figure : {"ms", "Reference ms", "Speedup"})
    table.columns.emplace_back(Labelled(findings, figure), kNumber);
  for (const auto& [d, family, ms, reference_ms, kernels] : winner.result->timings) {
    table.rows.push_back(
        {absl::StrCat(d), family, Ms(ms), Ms(reference_ms), Multiple(reference_ms / ms)});
  }
  return table;
}

Table KernelsTable(const Winner& winner) {
  Table table{{{"Kernel", kLiteral},
               {"ms", kNumber},
               {"Busiest unit, of its peak", kGauge},
               {"Limited by", kWords}}};
  for (const char* unit : {"Tensor", "FMA", "Shared", "L2", "DRAM"})
    table.columns.emplace_back(unit, kNumber);
  for (const profiler::Counters& c : winner.counters) {
    table.rows.push_back({ShortName(c.kernel), Ms(c.ms), Percent(Utilisation(c)),
                          ToString(Diagnose(c)), Percent(c.tensor), Percent(c.fma),
                          Percent(c.shared), Percent(c.l2), Percent(c.dram)});
  }
  return table;
}

Table CausesTable(const FailureKind& kind, size_t most) {
  Table table{{{"Count", kNumber}, {"For example", kLiteral}, {"In", kLiteral}, {"Trace", kLong}}};
  int rest = kind.count;
  for (const auto& [count, example] : kind.causes) {
    if (table.rows.size() == most) break;
    table.rows.push_back({absl::StrCat(count), OneLine(example->detail, kCauseWidth),
                          example->tree + (example->is_final ? ", in the re-measurement" : ""),
                          example->trace});
    rest -= count;
  }
  if (rest > 0) table.rows.push_back({absl::StrCat(rest), "other causes", "", ""});
  return table;
}

std::string HowToReadGains(const Findings& findings) {
  std::string text =
      "A choice's gain is the winner's speed over that of the trial which chose otherwise there, "
      "and differs least elsewhere.\n"
      "With other differences, the gain belongs to all of them together. Gains do not add up.\n"
      "† marks a gain between two other trials, which differ in that decision alone.\n"
      "An arrow leads from the figure with the other choice to that with the winner's.\n";
  if (!findings.noise) return text;
  return absl::StrFormat(
      "%sTiming the finalists again moved their speedups by %.1f%% (the median), "
      "so a gain of that order is noise.\n",
      text, 100 * *findings.noise);
}

std::string DistanceToLimit(const Findings& findings, const Winner& winner) {
  const std::optional<double> share = Utilisation(winner.counters);
  if (!share) return "Its distance to the hardware limit is unknown. " + findings.WhyNoCounters();
  return absl::StrCat("Its kernels reach ", Percent(*share),
                      " of the hardware limit, each run alone ",
                      "at the first size and family, and weighed by its time.");
}

}  // namespace lora::mcts
