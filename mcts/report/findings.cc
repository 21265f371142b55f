#include "mcts/report/findings.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "mcts/search/statistics.h"

namespace lora::mcts {
namespace {

// As in the search: a re-measurement decides if there was one, even if every finalist failed it.
std::optional<Winner> FindWinner(const TreeRecord& tree) {
  Winner winner;
  const auto consider = [&](const JournalEntry* trial, const JournalEntry* result) {
    if (trial == nullptr || trial->reward <= 0 || result->reward <= 0) return;
    if (winner.result == nullptr || result->reward > winner.result->reward)
      winner = {trial, result};
  };
  // A resumed run may have measured its finalists again, and then searched on.
  for (const JournalEntry* retiming : tree.retimings) {
    if (retiming > tree.attempts.back().entry) consider(tree.TrialOf(retiming->hash), retiming);
  }
  if (tree.retimings.empty() || tree.retimings.back() < tree.attempts.back().entry) {
    for (const Attempt& attempt : tree.attempts) consider(attempt.entry, attempt.entry);
  }
  if (winner.trial == nullptr) return std::nullopt;
  winner.counters = (winner.trial->counters.empty() ? winner.result : winner.trial)->counters;
  winner.steps = StepsOf(tree, *winner.trial);
  return winner;
}

void PutInOrder(std::vector<TreeFindings>& trees) {
  std::map<std::string, int> trials_of_class;
  for (const TreeFindings& tree : trees) {
    trials_of_class[tree.first().size_class] += tree.trials;
  }
  std::ranges::stable_sort(trees, {}, [&](const TreeFindings& tree) {
    const JournalEntry& entry = tree.first();
    return std::tuple(entry.mode, -trials_of_class[entry.size_class], entry.size_class,
                      tree.winner ? -tree.winner->result->reward : 0);
  });
  const std::string* led = nullptr;
  for (TreeFindings& tree : trees) {
    const std::string& mode = tree.first().mode;
    tree.leads = tree.winner && (led == nullptr || *led != mode);
    if (tree.leads) led = &mode;
  }
}

std::optional<double> Noise(const std::vector<TreeFindings>& trees) {
  std::vector<double> changes;
  for (const TreeFindings& tree : trees) {
    for (const JournalEntry* retiming : tree.retimings) {
      const JournalEntry* trial = tree.TrialOf(retiming->hash);
      if (trial == nullptr) continue;
      // A re-measurement may have more sizes than trials, so only like is compared with like.
      std::vector<double> ratios;
      for (const profiler::Timing& first : trial->timings) {
        for (const profiler::Timing& again : retiming->timings) {
          if (first.d != again.d || first.family != again.family) continue;
          ratios.push_back(again.reference_ms / again.ms * first.ms / first.reference_ms);
        }
      }
      const double change = std::abs(GeometricMean(ratios) - 1);
      if (std::isfinite(change)) changes.push_back(change);
    }
  }
  std::ranges::sort(changes);
  return changes.empty() ? std::nullopt : std::optional(changes[changes.size() / 2]);
}

std::string Meaning(const std::string& name) {
  using enum profiler::Verdict;
  if (name == kDeadEndVerdict) return "lowering refused it, so it cost no trial";
  const auto verdict = profiler::ParseVerdict(name);
  if (verdict == kPassed) return "it was right, but its times were unusable";
  if (verdict == kCompileError) return "it did not compile or load";
  if (verdict == kRefused) return "it broke an assumption, or a limit on resources";
  if (verdict == kWrong) return "its result was too far from the reference's";
  if (verdict == kOutOfBounds) return "it wrote outside its buffers";
  if (verdict == kFault) return "it faulted, raced or deadlocked";
  if (verdict == kTimeout) return "it took too long to compile or to run";
  return "this build does not know the verdict";
}

// "off by -1.5e-04 at 17" and "off by 3 at 4096" both become "off by # at #".
std::string WithoutNumbers(const std::string& text) {
  std::string pattern;
  for (const char c : text) {
    const bool in_number = pattern.ends_with('#');
    if (absl::ascii_isdigit(c) || c == '-' || c == '+') {
      if (!in_number) pattern += '#';
    } else if (!in_number || (c != '.' && c != 'e')) {
      pattern += c;
    }
  }
  return pattern;
}

std::vector<FailureKind> GroupFailures(const Entries& entries) {
  std::map<std::string, std::map<std::string, std::vector<const JournalEntry*>>> grouped;
  for (const JournalEntry& entry : entries) {
    if (entry.reward > 0 || entry.verdict == kMergedVerdict) continue;
    grouped[entry.verdict][WithoutNumbers(entry.detail)].push_back(&entry);
  }
  std::vector<FailureKind> kinds;
  for (const auto& [verdict, causes] : grouped) {
    FailureKind& kind = kinds.emplace_back(FailureKind{verdict, Meaning(verdict)});
    for (const auto& [pattern, alike] : causes)
      kind.count += kind.causes.emplace_back(alike.size(), alike[0]).first;
    std::ranges::sort(kind.causes, std::greater());
  }
  std::ranges::stable_sort(kinds, std::greater(), &FailureKind::count);
  return kinds;
}

}  // namespace

std::string Findings::Provenance() const {
  if (run == nullptr) return "No trial finished, so there is nothing to explain.";
  if (run->revision >= kRevision) return DescribePlatform(*run);
  return DescribePlatform(*run) +
         " That was an earlier release: these are not the times of today's kernels.";
}

std::string Findings::WhyNoCounters() const {
  if (!measured()) return "Counters were not read, since no GPU was used.";
  for (const TreeFindings& tree : trees) {
    for (const Attempt& attempt : tree.attempts) {
      if (!attempt.entry->counters.empty()) return "Counters were not read for this plan.";
    }
  }
  return "Counters were not read in any trial; a driver may deny access to them.";
}

Findings Examine(const Entries& entries) {
  Findings findings{.failures = GroupFailures(entries)};
  for (const TreeRecord& record : SortIntoTrees(entries)) {
    TreeFindings& tree = findings.trees.emplace_back(TreeFindings{record});
    tree.winner = FindWinner(record);
    for (const auto& [entry, outcome, seconds] : record.attempts) {
      tree.trials += entry->WasRun();
      tree.failed += entry->WasRun() && entry->reward <= 0;
      if (tree.first_speedup <= 0) tree.first_speedup = entry->reward;
      findings.dead_ends += entry->verdict == kDeadEndVerdict;
      findings.merged += entry->verdict == kMergedVerdict;
      findings.seconds = std::max(findings.seconds, seconds);
    }
    findings.run = &record.first();
    findings.trials += tree.trials;
    findings.failed += tree.failed;
  }
  PutInOrder(findings.trees);
  if (findings.measured()) findings.noise = Noise(findings.trees);
  return findings;
}

}  // namespace lora::mcts
