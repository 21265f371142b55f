#include "mcts/cli/flag_checks.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/string_view.h"
#include "ir/status.h"
#include "mcts/store/merit.h"

namespace lora::mcts {
namespace {

constexpr int64_t kMostLayerElements = 1 << 30;  // In one matrix.

absl::Status CheckLayer(const Flags& flags) {
  const ir::Layer& layer = *flags.layer;
  if (flags.program) return Invalid("--program cannot go with the flags of a layer");
  if (layer.in_features == 0 || layer.out_features == 0) {
    return Invalid("a layer needs --in-features and --out-features");
  }
  std::array sizes = {layer.in_features, layer.out_features, layer.greatest_tokens, layer.rank};
  std::ranges::sort(sizes);
  if (sizes[2] * sizes[3] > kMostLayerElements) {
    return Invalid("a matrix of ", sizes[2], " x ", sizes[3], " has over 2^30 elements");
  }
  if (!flags.sizes.empty()) return Invalid("a layer takes --tokens, not --sizes");
  if (flags.mode == profiler::MathMode::kTf32 && ir::Is16Bit(layer.type)) {
    return Invalid("--mode tf32 needs --dtype fp32");
  }
  return absl::OkStatus();
}

absl::Status CheckAdapter(const Flags& flags) {
  using enum ir::AdapterPart;
  const bool is_skinny = flags.adapter == kProject || flags.adapter == kGradient;
  if (flags.dropout && !is_skinny && flags.adapter != kMain && flags.adapter != kUp) {
    return Invalid("--dropout needs --adapter main, project, gradient or up");
  }
  if (flags.float32_adapters && !is_skinny) {
    return Invalid("--float32-adapters needs --adapter project or gradient");
  }
  if (!flags.adapter || (flags.adapter == kMain && !flags.dropout)) return absl::OkStatus();
  if (flags.measure || flags.traces.empty()) {
    return Invalid("this --adapter has no reference, so it needs --apply, without --measure");
  }
  if (!ir::Is16Bit(flags.layer->type)) return Invalid("this --adapter needs a 16-bit --dtype");
  return absl::OkStatus();
}

absl::Status CheckProblem(const Flags& flags) {
  const ir::Problem problem = flags.Problem();
  // Only the LoRA operator has a Python twin for torch.compile to time.
  if (flags.reward == RewardKind::kMilestone && !flags.compiled_speedup && !IdOf(problem).empty()) {
    return Invalid("for this problem, --reward milestone needs --compiled-speedup");
  }
  if (problem.FollowsReference()) return absl::OkStatus();
  if (flags.exact || flags.rtol || flags.atol) {
    return Invalid(
        "this problem's accuracy is a bound on its error, so it takes no --accuracy exact, --rtol "
        "or --atol");
  }
  if (flags.traces.size() > 1 && (flags.out || !(flags.measure || flags.dump_ir))) {
    return Invalid("this problem's file holds one plan, so it is made from one trace");
  }
  return absl::OkStatus();
}

// An empty trace is most often a shell variable that was not set.
absl::Status CheckEmptyTraces(const Flags& flags) {
  std::error_code absent;
  if (!flags.out || file_size(*flags.out, absent) == 0 || absent) return absl::OkStatus();
  for (const GivenTrace& trace : flags.traces) {
    if (!trace.moves.empty()) continue;
    return trace.Locate(Invalid("--apply has an empty trace, which would leave ",
                                flags.out->string(),
                                " untuned; if that is meant, name a new file"));
  }
  return absl::OkStatus();
}

// A mode that writes no file of CUDA, and so takes few of the flags that steer a search.
struct Mode {
  absl::string_view flag;
  absl::string_view reason;
  std::array<absl::string_view, 2> takes;
};

constexpr absl::string_view kVariants = "--strategy, --backup, --reward or --no-priors";
constexpr Mode kStudy = {"--study", "", {"--budget", "--trials"}};
constexpr Mode kServe = {"--serve", ", which only answers requests", {"--counters all", kVariants}};
constexpr Mode kExamples = {"--examples", "", {"--counters all", kVariants}};

absl::Status CheckMode(const Mode& mode, const Flags& flags) {
  const std::pair<absl::string_view, bool> all[] = {
      {"--apply", !flags.traces.empty()},
      {"--budget", flags.budget.has_value()},
      {"--cold-start", flags.cold_start},
      {"--counters all", flags.counters == CounterUse::kAll},
      {"--dump-ir", flags.dump_ir.has_value()},
      {"--dump-tree", flags.dump_tree.has_value()},
      {"--examples", !flags.examples.empty()},
      {"--from", !flags.prefix.empty()},
      {"--out", flags.out.has_value()},
      {"--replay", !flags.replay.empty()},
      {"--report", flags.report},
      {"--serve", flags.serve},
      {"--subspace", !flags.subspace.empty()},
      {"--trials", flags.trials.has_value()},
      {"--warm-start", !flags.warm_start.empty()},
      {kVariants, IsVariant(flags.search, flags.reward)}};
  for (const auto& [flag, given] : all) {
    if (given && flag != mode.flag && std::ranges::count(mode.takes, flag) == 0)
      return Invalid(flag, " cannot go with ", mode.flag, mode.reason);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTogether(const Flags& flags) {
  if (flags.study) LORA_RETURN_IF_ERROR(CheckMode(kStudy, flags));
  if (flags.serve) LORA_RETURN_IF_ERROR(CheckMode(kServe, flags));
  if (!flags.examples.empty()) LORA_RETURN_IF_ERROR(CheckMode(kExamples, flags));
  if (flags.layer) LORA_RETURN_IF_ERROR(CheckLayer(flags));
  LORA_RETURN_IF_ERROR(CheckAdapter(flags));
  LORA_RETURN_IF_ERROR(CheckProblem(flags));
  if (flags.measure && flags.traces.empty()) return Invalid("--measure needs --apply");
  if (flags.dump_tree && flags.dump_ir) return Invalid("--dump-tree cannot go with --dump-ir");
  if (flags.exact && (flags.rtol || flags.atol)) {
    return Invalid(flags.rtol ? "--rtol" : "--atol", " cannot go with --accuracy exact");
  }
  if (flags.cold_start && !flags.warm_start.empty()) {
    return Invalid("--cold-start cannot go with --warm-start");
  }
  if (flags.seeds && flags.replay.empty() && !flags.study)
    return Invalid("--seeds needs --replay or --study");
  if (flags.compiled_speedup && flags.reward != RewardKind::kMilestone) {
    return Invalid("--compiled-speedup needs --reward milestone");
  }
  if (!flags.replay.empty() &&
      (flags.budget || !flags.traces.empty() || !flags.subspace.empty() || !flags.prefix.empty() ||
       !flags.sizes.empty() || flags.dump_tree || flags.dump_ir)) {
    return Invalid(
        "--replay takes its space from the journal and writes nothing, so it cannot go "
        "with --budget, --apply, --from, --subspace, --sizes or a dump");
  }
  if (flags.report && (flags.dump_ir || !flags.traces.empty())) {
    return Invalid(flags.dump_ir ? "--dump-ir" : "--apply", " cannot go with --report");
  }
  LORA_RETURN_IF_ERROR(CheckEmptyTraces(flags));
  if (flags.traces.empty() && !flags.report) return {};
  const char* of_search = flags.budget            ? "--budget"
                          : flags.trials          ? "--trials"
                          : flags.dump_tree       ? "--dump-tree"
                          : !flags.prefix.empty() ? "--from"
                                                  : nullptr;
  if (of_search == nullptr) return {};
  return Invalid(of_search, " cannot go with ", flags.report ? "--report" : "--apply",
                 ", which does not search");
}

}  // namespace lora::mcts
