// output.md: what was tried, what won, and why.

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "mcts/report/plain_text.h"
#include "mcts/report/report.h"
#include "mcts/report/tables.h"

namespace lora::mcts {
namespace {

constexpr size_t kCausesShown = 5;
constexpr size_t kGainsInBrief = 3;

std::string CodeSpan(const std::string& text) {
  if (text.empty()) return "";
  std::string fence = "`";
  while (text.find(fence) != std::string::npos) fence += '`';
  // A span loses a space at each end, if it has both.
  const char* gap = fence.size() > 1 || (text.front() == ' ' && text.back() == ' ') ? " " : "";
  return absl::StrCat(fence, gap, text, gap, fence);
}

// All text from the journal goes through here. Nothing is markup inside a code span, but a bar
// ends a table's cell even there, and renderers disagree on how to escape it.
std::string Literal(const std::string& text) {
  std::vector<std::string> parts = absl::StrSplit(OneLine(text), '|');
  for (std::string& part : parts) part = CodeSpan(part);
  return absl::StrJoin(parts, "\\|");
}

std::string Typeset(const Table& table) {
  if (table.rows.empty()) return "";
  std::vector<std::string> lines(2 + table.rows.size(), "|");
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const auto& [title, kind] = table.columns[i];
    if (kind == Column::kLong) continue;
    absl::StrAppend(&lines[0], " ", title, " |");
    absl::StrAppend(&lines[1], " --- |");
    for (size_t row = 0; row < table.rows.size(); ++row) {
      const std::string& cell = table.rows[row][i];
      absl::StrAppend(&lines[2 + row], " ", kind == Column::kLiteral ? Literal(cell) : cell, " |");
    }
  }
  return absl::StrCat("\n", absl::StrJoin(lines, "\n"), "\n");
}

std::string Why(const Evidence& evidence) {
  std::vector<std::string> changes = evidence.Highlights();
  for (std::string& change : changes) change = Literal(change);
  std::string text = changes.empty() ? "no clear change" : absl::StrJoin(changes, ", ");
  if (!evidence.kernel.empty()) {
    text = absl::StrCat(Literal(evidence.kernel), " on ", Literal(evidence.family), ": ", text);
  }
  return evidence.has_both_counters ? text : text + "; no counters to compare";
}

std::string Gains(const Findings& findings, const Winner& winner, const std::vector<Step>& steps) {
  using enum Column;
  Table table{{{"Choice", kLiteral},
               {Labelled(findings, "Gain"), kNumber},
               {"Against", kLiteral},
               {"Other differences", kNumber},
               {"Why", kWords}}};
  for (const Step& step : steps) {
    if (const Rival* rival = step.Yardstick()) {
      table.rows.push_back(
          {step.answer.label, absl::StrFormat("%+.1f%%", 100 * rival->gain.value_or(0)),
           rival->answer.label,
           absl::StrCat(rival->other_differences.size(), rival->base == winner.trial ? "" : " †"),
           rival->outcome == rival->base ? "the same code" : Why(step.evidence)});
    } else if (!step.rivals.empty()) {
      table.rows.push_back({step.answer.label, "not measured", "", "", "no other choice passed"});
    }
  }
  return Typeset(table);
}

std::string Uncontested(const Winner& winner) {
  const auto count = std::ranges::count_if(
      winner.steps, [](const Step& step) { return step.rivals.empty() && IsMove(step.answer); });
  if (count == 0) return "";
  return absl::StrCat("\nNo other choice was tried for ", count,
                      " of the trace's moves, so their gains are not known.\n");
}

std::string LargestClearGains(const Findings& findings, const Winner& winner) {
  std::vector<Step> steps = winner.steps;
  std::erase_if(steps, [](const Step& step) {
    const Rival* rival = step.Yardstick();
    return rival == nullptr || !rival->other_differences.empty() || rival->gain <= 0.0;
  });
  if (steps.empty()) return "\nNo pair of trials shows a gain by one of its choices alone.\n";
  std::ranges::stable_sort(steps, std::greater(), [](auto& step) { return step.rivals[0].gain; });
  steps.resize(std::min(steps.size(), kGainsInBrief));
  return Gains(findings, winner, steps);
}

std::string WinnerSection(const Findings& findings, const Winner& winner, bool in_full) {
  const JournalEntry& trial = *winner.trial;
  const std::string text = absl::StrCat(
      "\n### ", Literal(trial.tree), ": ", Labelled(findings, Multiple(winner.result->reward)),
      "\n\n", DescribePlan(trial),
      "\n\nTrace: ", trial.trace.empty() ? "the root program" : Literal(trial.trace), "\n");
  if (!in_full) return text + LargestClearGains(findings, winner);
  return absl::StrCat(text, Typeset(TimingsTable(findings, winner)),
                      Gains(findings, winner, winner.steps), Uncontested(winner), "\n",
                      DistanceToLimit(findings, winner), "\n", Typeset(KernelsTable(winner)));
}

std::string WhatWon(const Findings& findings) {
  std::string leaders;
  std::string others;
  for (const TreeFindings& tree : findings.trees) {
    if (tree.winner)
      (tree.leads ? leaders : others) += WinnerSection(findings, *tree.winner, tree.leads);
  }
  if (leaders.empty()) return "No plan passed.\n";
  const char* heading =
      "\n## The other trees' winners\n\n"
      "Each has its largest gains between trials that differ in one decision alone.\n";
  return absl::StrCat("These are the fastest plans of each mode's most searched class.\n",
                      HowToReadGains(findings), leaders, others.empty() ? "" : heading, others);
}

}  // namespace

std::string AsMarkdown(const Findings& findings) {
  std::string text = "# Search report\n\n";
  if (findings.run == nullptr) return absl::StrCat(text, findings.Provenance(), "\n");
  absl::StrAppendFormat(
      &text,
      "Run %s, seed %d. [report.html](report.html) adds the trees, the progress and the IR.\n\n"
      "Platform: %s\n\n## What was tried\n\n"
      "%d trials in %d trees over %.0f s, of which %d failed. Besides those, %d lines were dead "
      "ends, and %d gave the same code as an earlier trial.\n"
      "A speedup is over the reference, as a geometric mean over the tree's sizes and families.\n",
      Literal(findings.run->run), findings.run->seed, Literal(findings.Provenance()),
      findings.trials, findings.trees.size(), findings.seconds, findings.failed, findings.dead_ends,
      findings.merged);
  absl::StrAppend(&text, Typeset(TreesTable(findings)), "\n## What won, and why\n\n",
                  WhatWon(findings), "\n## Failures\n",
                  findings.failures.empty() ? "\nNone.\n" : "");
  for (const FailureKind& kind : findings.failures) {
    absl::StrAppend(&text, "\n### ", Literal(kind.verdict), ": ", kind.count, "\n\nIn each case ",
                    kind.meaning, ".\n", Typeset(CausesTable(kind, kCausesShown)));
  }
  return text;
}

}  // namespace lora::mcts
