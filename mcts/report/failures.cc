#include "mcts/report/failures.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"

namespace lora::mcts {
namespace {

using profiler::Verdict;

std::string Meaning(const std::string& name) {
  if (name == kDeadEndVerdict) return "lowering refused it, so it cost no trial";
  const std::optional<Verdict> verdict = profiler::ParseVerdict(name);
  if (verdict == Verdict::kPassed) return "it was right, but its times were unusable";
  if (verdict == Verdict::kCompileError) return "it did not compile or load";
  if (verdict == Verdict::kRefused) return "it broke an assumption, or a limit on resources";
  if (verdict == Verdict::kWrong) return "its result was too far from the reference's";
  if (verdict == Verdict::kOutOfBounds) return "it wrote outside its buffers";
  if (verdict == Verdict::kFault) return "it faulted, raced or deadlocked";
  if (verdict == Verdict::kTimeout) return "it took too long to compile or to run";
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

}  // namespace

std::vector<FailureKind> GroupFailures(const Entries& entries) {
  std::map<std::string, std::map<std::string, FailureCause>> grouped;
  for (const JournalEntry& entry : entries) {
    if (entry.reward > 0 || entry.verdict == kMergedVerdict) continue;
    FailureCause& cause = grouped[entry.verdict][WithoutNumbers(entry.detail)];
    if (cause.count++ == 0) cause.example = &entry;
  }
  std::vector<FailureKind> kinds;
  for (const auto& [verdict, causes] : grouped) {
    FailureKind& kind = kinds.emplace_back(FailureKind{verdict, Meaning(verdict)});
    for (const auto& [pattern, cause] : causes) {
      kind.count += cause.count;
      kind.causes.push_back(cause);
    }
    std::ranges::stable_sort(kind.causes, std::greater(), &FailureCause::count);
  }
  std::ranges::stable_sort(kinds, std::greater(), &FailureKind::count);
  return kinds;
}

}  // namespace lora::mcts
