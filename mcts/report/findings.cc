#include "mcts/report/findings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "mcts/store/journal.h"
#include "profiler/bottleneck.h"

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
  std::vector<std::vector<Rival>> rivals = FindRivals(tree, *winner.trial);
  for (size_t i = 0; i < rivals.size(); ++i) {
    Step& step = winner.steps.emplace_back(Step{winner.trial->line[i], std::move(rivals[i])});
    if (const Rival* yardstick = step.Yardstick()) {
      step.evidence = Compare(*yardstick->outcome, *yardstick->base, step.answer.decision);
    }
  }
  return winner;
}

TreeFindings ExamineTree(TreeRecord record) {
  TreeFindings tree{.record = std::move(record)};
  for (const Attempt& attempt : tree.record.attempts) {
    if (!attempt.IsTrial()) continue;
    ++tree.trials;
    if (!attempt.passed()) ++tree.failed;
    if (attempt.passed() && !tree.first_speedup) tree.first_speedup = attempt.outcome->reward;
  }
  tree.winner = FindWinner(tree.record);
  return tree;
}

void PutInOrder(std::vector<TreeFindings>& trees) {
  std::map<std::string, int> trials_of_class;
  for (const TreeFindings& tree : trees) {
    trials_of_class[tree.record.first().size_class] += tree.trials;
  }
  std::ranges::stable_sort(trees, {}, [&](const TreeFindings& tree) {
    const JournalEntry& entry = tree.record.first();
    return std::tuple(entry.mode, -trials_of_class[entry.size_class], entry.size_class,
                      tree.winner ? -tree.winner->result->reward : 0);
  });
  const std::string* led = nullptr;
  for (TreeFindings& tree : trees) {
    const std::string& mode = tree.record.first().mode;
    tree.leads = tree.winner && (led == nullptr || *led != mode);
    if (tree.leads) led = &mode;
  }
}

// A re-measurement may have more sizes than trials, so only like is compared with like.
std::optional<double> ChangeOnRetiming(const JournalEntry& trial, const JournalEntry& retiming) {
  double logarithms = 0;
  int count = 0;
  for (const profiler::Timing& first : trial.timings) {
    for (const profiler::Timing& again : retiming.timings) {
      if (first.d != again.d || first.family != again.family) continue;
      logarithms += std::log(again.reference_ms / again.ms * first.ms / first.reference_ms);
      ++count;
    }
  }
  if (count == 0 || !std::isfinite(logarithms)) return std::nullopt;
  return std::abs(std::expm1(logarithms / count));
}

std::optional<double> Noise(const std::vector<TreeFindings>& trees) {
  std::vector<double> changes;
  for (const TreeFindings& tree : trees) {
    for (const JournalEntry* retiming : tree.record.retimings) {
      const JournalEntry* trial = tree.record.TrialOf(retiming->hash);
      if (trial == nullptr) continue;
      if (const auto change = ChangeOnRetiming(*trial, *retiming)) changes.push_back(*change);
    }
  }
  if (changes.empty()) return std::nullopt;
  std::ranges::sort(changes);
  return changes[changes.size() / 2];
}

}  // namespace

const Rival* Step::Yardstick() const {
  return !rivals.empty() && rivals[0].gain ? rivals.data() : nullptr;
}

std::optional<double> Winner::ShareOfLimit() const {
  double ms = 0;
  double busy_ms = 0;
  for (const profiler::Counters& kernel : counters) {
    ms += kernel.ms;
    busy_ms += kernel.ms * profiler::Utilisation(kernel);
  }
  return ms > 0 ? std::optional(busy_ms / ms) : std::nullopt;
}

std::vector<const TreeFindings*> Findings::LeadersFirst() const {
  std::vector<const TreeFindings*> sorted;
  sorted.reserve(trees.size());
  for (const TreeFindings& tree : trees) sorted.push_back(&tree);
  std::ranges::stable_partition(sorted, &TreeFindings::leads);
  return sorted;
}

std::string Findings::Provenance() const {
  if (run == nullptr) return "No trial finished, so there is nothing to explain.";
  const char* age =
      run->revision < kRevision
          ? " That was an earlier release: these are not the times of today's kernels."
          : "";
  if (!measured()) {
    return absl::StrCat("NOT MEASURED: no GPU was used. Every time, speedup and gain is a model's ",
                        "estimate for ", run->arch, " (", run->toolchain, ").", age);
  }
  return absl::StrCat("Measured on ", run->gpu, " (", run->arch, "; ", run->toolchain,
                      "), timed by ", run->timer, ".", age);
}

std::string Findings::WhyNoCounters() const {
  if (!measured()) return "Counters were not read, since no GPU was used.";
  for (const TreeFindings& tree : trees) {
    for (const Attempt& attempt : tree.record.attempts) {
      if (!attempt.entry->counters.empty()) return "Counters were not read for this plan.";
    }
  }
  return "Counters were not read in any trial; a driver may deny access to them.";
}

Findings Examine(const Entries& entries) {
  Findings findings{.failures = GroupFailures(entries)};
  for (TreeRecord& record : SortIntoTrees(entries)) {
    const TreeFindings& tree = findings.trees.emplace_back(ExamineTree(std::move(record)));
    findings.run = &tree.record.first();
    findings.trials += tree.trials;
    findings.failed += tree.failed;
    for (const Attempt& attempt : tree.record.attempts) {
      findings.dead_ends += attempt.entry->verdict == kDeadEndVerdict ? 1 : 0;
      findings.merged += attempt.entry->verdict == kMergedVerdict ? 1 : 0;
      findings.seconds = std::max(findings.seconds, attempt.seconds);
    }
  }
  PutInOrder(findings.trees);
  if (findings.measured()) findings.noise = Noise(findings.trees);
  return findings;
}

}  // namespace lora::mcts
