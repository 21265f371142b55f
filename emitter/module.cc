#include "emitter/module.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "emitter/binding.h"
#include "emitter/entry.h"
#include "emitter/plan.h"
#include "ir/status.h"

namespace lora::emitter {
namespace {

constexpr size_t kColumns = 100;

// Splits at white space, but keeps a move such as `tile(main, rows=128)` in one piece.
std::vector<std::string> Phrases(const std::string& text) {
  std::vector<std::string> phrases;
  bool inside_call = false;
  for (const absl::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty())) {
    if (inside_call && phrases.back().size() + word.size() < kColumns - 20) {
      absl::StrAppend(&phrases.back(), " ", word);
    } else {
      phrases.emplace_back(word);
    }
    const std::string& phrase = phrases.back();
    inside_call = std::count(phrase.begin(), phrase.end(), '(') >
                  std::count(phrase.begin(), phrase.end(), ')');
  }
  return phrases;
}

// `text` as comment lines. The first starts with `lead`, and the others are indented as far.
std::string Comment(const std::string& lead, const std::string& text) {
  std::string lines;
  std::string line = "//" + lead;
  const size_t margin = line.size();
  const auto end_line = [&] {
    // A backslash at its end would draw the next line into the comment.
    absl::StrAppend(&lines, line, line.ends_with('\\') ? ".\n" : "\n");
    line = "//" + std::string(lead.size(), ' ');
  };
  for (const std::string& phrase : Phrases(text)) {
    if (line.size() > margin && line.size() + 1 + phrase.size() > kColumns) end_line();
    absl::StrAppend(&line, " ", phrase);
  }
  end_line();
  return lines;
}

// What a file has around its plans.
struct Shell {
  std::string accuracy;
  std::string exports;
  std::string behaviour;  // Ends the head.
  std::string binding;
};

absl::StatusOr<Shell> ExtensionShell(const ir::Problem& problem, const Module& module) {
  Shell shell{absl::StrCat("allclose to PyTorch, with rtol ", problem.rtol, " and atol ",
                           problem.atol, ".")};
  if (problem.rtol == 0 && problem.atol == 0) {
    shell.accuracy = "exact. A plan is used only where its self-check is bit-identical to PyTorch.";
  }
  const std::string inputs =
      absl::StrJoin(problem.root.inputs, ", ",
                    [](std::string* out, const ir::Buffer& input) { *out += input.name; });
  shell.exports = absl::StrCat("Exports forward(", inputs, "), and plan of the same.");
  shell.behaviour = absl::StrCat(
      "The first call with a new shape, device and settings probes the order in which PyTorch "
      "sums, checks the plans against it, and keeps the fastest that passes. ",
      module.prefer_generated
          ? "The library computes the main GEMM only where no generated plan passes."
          : "The reference's own calls take part, and no plan is kept that is clearly slower than "
            "they are on any family of inputs.",
      " `plan` tells what was chosen, and why.");
  LORA_ASSIGN_OR_RETURN(shell.binding, EmitDispatchingBinding(problem, module));
  return shell;
}

absl::StatusOr<Shell> OnePlanShell(const ir::Problem& problem, const Module& module) {
  if (module.plans.size() != 1) {
    return Invalid("the file of a ", problem.root.name, " holds one plan, not ",
                   module.plans.size());
  }
  const ModulePlan& plan = module.plans[0];
  return Shell{.accuracy = absl::StrCat("at most ", problem.error_ratio,
                                        " times the error of PyTorch's calls."),
               .exports = "Exports lora_plan().",
               .binding = EmitEntryWithOrders(problem, plan.name, plan.mode == "tf32")};
}

std::string Head(const ir::Problem& problem, const Module& module, const Shell& shell,
                 size_t kernels) {
  std::string head = Comment("", absl::StrCat("The program `", problem.root.name,
                                              "`, optimized by lora-mcts. Do not edit."));
  if (!problem.flags.empty()) head += Comment("", problem.flags);
  head += Comment("", "Accuracy: " + shell.accuracy);
  head += Comment("", absl::StrCat(shell.exports, " Plans: ", module.plans.size(),
                                   ". Kernels: ", kernels, "."));
  for (const std::string& note : module.notes) head += Comment("", note);
  for (const ModulePlan& plan : module.plans) {
    const bool generated = ir::GeneratesMainGemm(problem, plan.lowered);
    absl::StrAppend(
        &head, "//\n",
        Comment("", absl::StrCat("Plan ", plan.name, " (", generated ? "generated" : "library",
                                 "), found in ", plan.mode, " mode")),
        Comment("   trace:", plan.trace.empty() ? "no moves" : plan.trace));
    for (const std::string& note : plan.notes) head += Comment("   -", note);
  }
  if (!shell.behaviour.empty()) head += "//\n" + Comment("", shell.behaviour);
  return head + "\n";
}

// A plan's name becomes that of a namespace, beside those of the binding.
absl::Status CheckNames(const Module& module) {
  std::set<std::string> taken = {"at",   "c10", "entry", "forward", "lora",
                                 "plan", "rt",  "std",   "torch"};
  for (const ModulePlan& plan : module.plans) {
    const std::string& name = plan.name;
    if (name.empty() || !absl::ascii_isalpha(name[0]) ||
        !std::all_of(name.begin(), name.end(),
                     [](char c) { return absl::ascii_isalnum(c) || c == '_'; })) {
      return Invalid("the plan name \"", name, "\" is not an identifier");
    }
    if (!taken.insert(name).second) return Invalid("the plan name \"", name, "\" is taken");
  }
  return absl::OkStatus();
}

// The binding passes sizes, orders and buffers by their positions in the root.
absl::Status CheckInterface(const ir::Program& root, const ModulePlan& plan) {
  const ir::Program& program = plan.lowered;
  const auto same = [&](const ir::Buffer& own, const ir::Buffer& roots) {
    return root.batch.empty() ? own == roots : own.name == roots.name;  // Lowering stacks items.
  };
  if (program.sizes == root.sizes && program.orders == root.orders &&
      std::ranges::equal(program.inputs, root.inputs, same) &&
      std::ranges::equal(program.outputs, root.outputs, same)) {
    return absl::OkStatus();
  }
  return Invalid("plan ", plan.name, " differs from ", root.name,
                 " in its sizes, orders, inputs or outputs");
}

}  // namespace

absl::StatusOr<std::string> EmitCandidate(const ir::Program& lowered) {
  LORA_ASSIGN_OR_RETURN(const std::string plan, EmitPlan(lowered, "candidate"));
  return absl::StrCat(EmitSupport({&lowered, 1}), plan, EmitEntry("candidate"));
}

absl::StatusOr<std::string> EmitModule(const ir::Problem& problem, const Module& module) {
  LORA_RETURN_IF_ERROR(CheckNames(module));
  std::vector<ir::Program> programs;
  std::string plans;
  KernelHomes homes;
  for (const ModulePlan& plan : module.plans) {
    LORA_RETURN_IF_ERROR(CheckInterface(problem.root, plan));
    LORA_ASSIGN_OR_RETURN(const std::string text, EmitPlan(plan.lowered, plan.name, &homes));
    absl::StrAppend(&plans, text, "\n");
    programs.push_back(plan.lowered);
  }
  LORA_ASSIGN_OR_RETURN(
      const Shell shell,
      (problem.FollowsReference() ? ExtensionShell : OnePlanShell)(problem, module));
  return absl::StrCat(Head(problem, module, shell, homes.size()), EmitSupport(programs), plans,
                      shell.binding);
}

}  // namespace lora::emitter
