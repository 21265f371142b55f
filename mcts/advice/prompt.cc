// What a language model is told of one tree, and what is taken from its reply.

#include <algorithm>
#include <regex>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/status.h"
#include "ir/text/print.h"
#include "ir/walk.h"
#include "mcts/advice/adviser.h"
#include "mcts/report/plain_text.h"
#include "profiler/bottleneck.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

constexpr size_t kMostIrBytes = 8000;
constexpr size_t kLineWidth = 300;
constexpr size_t kMostRefusals = 8;
constexpr size_t kMostReplyBytes = 8000;

constexpr char kTask[] =
    R"(You are tuning CUDA kernels. A schedule is a list of moves, each a pass with its arguments.
These are the passes. )";

constexpr char kRequest[] = R"(
Propose one change to the best schedule that may make it faster and has not been tried. A move
replaces the schedule's own for the same pass and step, so give all of its arguments. `no` before a
move takes it out. Be brief, and end with one line of this form:
Moves: pass(step, argument=value); no pass(step)
)";

absl::StatusOr<std::string> IrOf(const ir::Problem& problem, const JournalEntry& trial,
                                 const std::string& kernel) {
  LORA_ASSIGN_OR_RETURN(const ir::Target target, ir::FindTarget(trial.arch));
  LORA_ASSIGN_OR_RETURN(const transforms::Trace trace, transforms::ParseTrace(trial.trace));
  LORA_ASSIGN_OR_RETURN(const ir::Program program, transforms::Apply(problem.root, trace, target));
  const ir::Step* step = ir::FindStep(program, StepOf(kernel));
  if (step == nullptr) return Refusal("the library's kernels have no IR");
  const std::string text = ir::ToString(*step);
  return text.size() <= kMostIrBytes ? text : text.substr(0, kMostIrBytes) + "...\n";
}

std::string Kernels(const ir::Problem& problem, const JournalEntry& best) {
  if (best.timings.empty() || best.timings[0].kernels.empty()) return "";
  const profiler::Timing& timing = best.timings[0];
  std::string text = absl::StrCat("\nIts kernels, at size ", timing.d, ":\n");
  for (const profiler::KernelRecord& kernel : timing.kernels) {
    absl::StrAppendFormat(&text, "%s: %.3f ms, %d threads, %d registers, %d shared bytes",
                          OneLine(StepOf(kernel.name), kLineWidth), kernel.ms, kernel.threads,
                          kernel.registers, kernel.shared_bytes);
    if (kernel.local_bytes > 0) absl::StrAppend(&text, ", ", kernel.local_bytes, " spilled bytes");
    const auto counters =
        std::ranges::find(best.counters, kernel.name, &profiler::Counters::kernel);
    if (counters != best.counters.end()) {
      absl::StrAppend(&text, ", limited by ", ToString(profiler::Diagnose(*counters)));
    }
    text += "\n";
  }
  const std::string longest =
      std::ranges::max(timing.kernels, {}, &profiler::KernelRecord::ms).name;
  const absl::StatusOr<std::string> ir = IrOf(problem, best, longest);
  return ir.ok() ? absl::StrCat(text, "\nThe IR of the longest:\n", *ir) : text;
}

std::string Trials(const TreeHistory& history) {
  std::string text;
  for (const JournalEntry& trial : history.latest) {
    std::vector<std::string> differences;
    for (const Answer& answer : trial.line) {
      if (!absl::c_linear_search(history.best.line, answer)) differences.push_back(answer.label);
    }
    if (differences.empty()) continue;
    const std::string outcome = trial.reward > 0 ? absl::StrFormat("%.3fx", trial.reward)
                                                 : absl::StrCat(trial.verdict, " ", trial.detail);
    absl::StrAppend(&text, OneLine(absl::StrJoin(differences, "; "), kLineWidth), " -> ",
                    OneLine(outcome, kLineWidth), "\n");
  }
  return text.empty() ? "" : "\nOther trials, by what they did differently:\n" + text;
}

}  // namespace

// What never changes comes first, where a server can cache it.
std::string PromptFor(const ir::Problem& problem, const TreeHistory& history) {
  const JournalEntry& best = history.best;
  std::string text = absl::StrCat(kTask, transforms::DescribePasses(), "\nThe program:\n",
                                  ir::ToString(problem.root).substr(0, kMostIrBytes));
  absl::StrAppendFormat(&text,
                        "\nThe best schedule for %s in %s mode, %.3fx as fast as PyTorch:\n%s\n",
                        best.arch, best.mode, best.reward, best.trace);
  absl::StrAppend(&text, Kernels(problem, best), Trials(history));
  if (!history.refusals.empty()) text += "\nOf your last advice, these moves were refused:\n";
  for (size_t i = 0; i < std::min(history.refusals.size(), kMostRefusals); ++i) {
    absl::StrAppend(&text, OneLine(history.refusals[i], kLineWidth), "\n");
  }
  return text + kRequest;
}

std::vector<std::string> MovesIn(const std::string& reply) {
  std::string end = reply.substr(reply.size() - std::min(reply.size(), kMostReplyBytes));
  const size_t mark = absl::AsciiStrToLower(end).rfind("moves:");
  if (mark != std::string::npos) end.erase(0, mark);
  std::erase(end, '`');
  static const std::regex label(R"(\b(no )?[a-z_]{1,40}\([^()]{1,200}\))");
  return {std::sregex_token_iterator(end.begin(), end.end(), label), std::sregex_token_iterator()};
}

}  // namespace lora::mcts
